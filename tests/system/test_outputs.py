import json
from dataclasses import replace

import pytest

from multirater.errors import InputError
from multirater.system import outputs
from multirater.system.files import write_atomically
from multirater.system.outputs import RECORD, OutputFolder, written_in

FIRST = {"a.csv": b"1", "old/b.csv": b"2"}
SECOND = {"a.csv": b"3", "c.csv": b"4"}


def visible(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def output(tmp_path):
    """A folder with an earlier run's files, which may be overwritten."""
    OutputFolder(tmp_path / "out", "fuse").publish(FIRST)
    return OutputFolder(tmp_path / "out", "fuse", overwrite=True)


@pytest.mark.parametrize("files", [SECOND, {"a.csv": b"1"}])
def test_other_results_need_overwrite_which_leaves_no_stale_file(output, files):
    replace(output, overwrite=False).publish(FIRST)
    with pytest.raises(InputError, match="--overwrite True"):
        replace(output, overwrite=False).publish(files)
    assert visible(output.path) == FIRST
    output.publish(files)
    assert visible(output.path) == files
    assert not (output.path / "old").exists()


@pytest.mark.parametrize("name", ["a.csv", "c.csv"], ids=["edited", "foreign"])
def test_a_users_file_is_never_replaced(output, name):
    (output.path / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name} is in the way"):
        output.publish(SECOND)
    assert visible(output.path) == FIRST | {name: b"mine"}


def test_a_users_file_is_never_removed_or_taken_for_ours(output):
    users = {"old/b.csv": b"edited", "rater_1.nii": b"mine", "c.csv": SECOND["c.csv"]}
    for name, content in users.items():
        (output.path / name).write_bytes(content)
    output.publish(SECOND)
    assert written_in(output.path) == {output.path / "a.csv"}
    output.publish({})
    assert visible(output.path) == users


def test_an_input_is_never_replaced(output):
    with pytest.raises(InputError, match="a.csv is an input"):
        replace(output, inputs=[output.path / "a.csv"]).publish(SECOND)


def test_another_commands_files_stay(output):
    replace(output, command="audit").publish({"c.csv": b"4"})
    assert visible(output.path) == FIRST | {"c.csv": b"4"}


def test_a_damaged_record_vouches_for_nothing(output):
    (output.path / RECORD).write_text("{")
    with pytest.raises(InputError, match="no record"):
        output.publish(SECOND)


def test_a_record_cannot_reach_outside_its_folder(output, tmp_path):
    (tmp_path / "mine.csv").write_bytes(b"mine")
    (output.path / RECORD).write_text(json.dumps({"fuse": {"../mine.csv": ["*"]}}))
    output.publish({})
    assert (tmp_path / "mine.csv").read_bytes() == b"mine"


@pytest.mark.parametrize("writes", range(4))
@pytest.mark.parametrize("files", [FIRST, SECOND])
def test_a_run_that_is_killed_at_any_write_still_knows_its_files(output, monkeypatch, writes, files):
    allowed = list(range(writes))

    def write_until_killed(*arguments):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()
        write_atomically(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_atomically", write_until_killed)
        with pytest.raises(KeyboardInterrupt):
            output.publish(SECOND)
    output.publish(files)
    assert visible(output.path) == files
    assert written_in(output.path) == {output.path / name for name in files}


def test_updates_and_growing_logs_are_the_runs_own(tmp_path):
    output = OutputFolder(tmp_path, "train")
    output.update({"last.pt": b"1", "best.pt": b"1"})
    output.claim(tmp_path / "log")
    (tmp_path / "log").write_bytes(b"later")
    output.update({"best.pt": b"2"}, removed=["last.pt"])
    assert visible(tmp_path) == {"best.pt": b"2", "log": b"later"}
    assert written_in(tmp_path) == {tmp_path / "best.pt", tmp_path / "log"}


def test_cases_that_left_the_data_lose_their_outputs(tmp_path):
    output = OutputFolder(tmp_path, "infer", overwrite=True, inputs=[tmp_path / "data"])
    for run, cases in [(output, "cd"), (replace(output, inputs=[tmp_path / "other"]), "e"), (output, "c")]:
        for case in cases:
            run.for_case(case).publish({"mask.nii": b"1"})
        run.drop_other_cases(cases)
    assert set(visible(tmp_path)) == {"c/mask.nii", "e/mask.nii"}
