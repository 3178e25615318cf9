"""Real processes that are killed, run out of disk or memory, or meet in one folder."""

import gzip
import json
import multiprocessing
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import nibabel as nib
import numpy as np
import pytest
import torch

from files import QUBIQ, case_folders, contents, infer, train
from multirater.inference import engine
from multirater.system.outputs import RECORD

pytestmark = pytest.mark.slow
TINY = {"network_def#channels": [8, 8], "network_def#skip_channels": [8, 8], "epochs": 8}


def started(job, file_limit=None):
    """The job in a process of its own, forked so that the moments fall in the job and not in its imports."""

    def run():
        torch.set_num_threads(1)
        if file_limit is not None:  # a write past it fails just as on a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
        job()

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def status(process):
    process.join(120)
    return process.exitcode


def kept(folder):
    return {
        name: own for name, own in contents(folder).items() if name.name[0] != "." and "tensorboard" not in name.parts
    }


def assert_whole(folder, finished):
    for name, content in kept(folder).items():
        if name.suffix == ".pt":
            assert torch.load(folder / name, weights_only=True)
        elif name.name == "run.json":
            assert json.loads(content)["signature"]
        else:
            assert content == finished[name]


@pytest.fixture(params=["training", "inference"])
def job(request, trained, phantoms, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(engine, "WORTH_PROCESSES", 2)
    return (
        partial(train, phantoms, **TINY) if request.param == "training" else partial(infer, trained, phantoms, draws=10)
    )


def test_after_a_kill_at_any_moment_all_files_are_whole_and_the_same_command_finishes(job, tmp_path):
    start = time.monotonic()
    assert status(started(partial(job, tmp_path / "unbroken/out"))) == 0
    seconds, finished, midway = time.monotonic() - start, kept(tmp_path / "unbroken/out"), 0
    for index, share in enumerate(np.random.default_rng(0).uniform(0.1, 1, 12)):
        process = started(again := partial(job, out := tmp_path / f"{index}/out"))
        time.sleep(share * seconds)
        process.kill()
        midway += status(process) == -signal.SIGKILL and bool(kept(out))
        assert_whole(out, finished)
        assert status(started(again)) == 0
        assert kept(out) == finished
        assert {path.name for path in out.rglob(".*")} == {RECORD}
    assert midway >= 2


def test_a_full_disk_loses_nothing(job, tmp_path):
    assert status(started(partial(job, tmp_path / "unbroken/out"))) == 0
    finished = kept(tmp_path / "unbroken/out")
    sizes = sorted(map(len, finished.values()))
    for limit in (0, sizes[len(sizes) // 2], sizes[-1] - 1):
        again = partial(job, out := tmp_path / f"{limit}/out")
        assert status(started(again, limit)) == 1
        assert_whole(out, finished)
        assert status(started(again)) == 0
        assert kept(out) == finished


def test_two_runs_into_one_folder_leave_it_as_one_would(job, tmp_path):
    assert status(started(partial(job, tmp_path / "alone/out"))) == 0
    both = [started(partial(job, tmp_path / "both/out")) for _ in range(2)]
    assert 0 in [status(process) for process in both]
    assert kept(tmp_path / "both/out") == kept(tmp_path / "alone/out")


def test_headers_past_the_limit_are_refused_under_a_cap_on_memory(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    data = case_folders(tmp_path / "data", 3)
    (data / "case0/image.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    for case, name, text in (
        (
            "case1",
            "image.nrrd",
            "NRRD0004\ntype: short\ndimension: 3\nsizes: 30000 30000 30000\nendian: little\nencoding: raw\n\n",
        ),
        (
            "case2",
            "image.mha",
            "NDims = 3\nDimSize = 30000 30000 30000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n",
        ),
    ):
        (data / case / "image.nii.gz").unlink()
        (data / case / name).write_text(text)
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", QUBIQ / "configs/train.json"]
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (3 * 2**30,) * 2)
    done = subprocess.run(
        [*command, "--dataset_dir", data, "--output_dir", tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=cap,
        check=False,
    )
    assert (
        done.returncode,
        done.stderr.count("(30000, 30000, 30000"),
        "Traceback" in done.stderr,
    ) == (1, 3, False)
