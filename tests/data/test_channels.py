import json

import pytest

from data.data_sets import read_set
from files import save, square
from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError

LEVELS = {"t1": 1, "T1": 1, "t2": 2, "flair": 3}


def write_channels(root, *cases):
    for index, channels in enumerate(cases):
        save(root / f"c{index}/ann.nii", square(3, 9))
        for name in channels:
            save(root / f"c{index}/{f'image_{name}'.rstrip('_')}.nii", square(index, 9, value=LEVELS.get(name, 9)))
    return root


def brightest(data):
    return [[channel.extremes[1] for channel in case.channels] for case in data.checked().cases]


def test_channels_are_matched_by_name(tmp_path):
    write_channels(tmp_path, ["t1", "t2"], ["T1", "t2"], ["flair", "t1", "t2"])
    assert read_set(tmp_path).channel_names == ("t1", "t2")
    assert brightest(read_set(tmp_path, channel_names=["t2", "t1"])) == [[2, 1]] * 3


@pytest.mark.parametrize("channels", [["flair", "t1"], ["t1"], [""]])
def test_a_case_with_other_channels_is_refused(tmp_path, channels):
    with pytest.raises(InputError, match="Case c2.* channel"):
        read_set(write_channels(tmp_path, ["t1", "t2"], ["t1", "t2"], channels)).checked()


def test_one_unnamed_image_serves_any_one_channel(tmp_path):
    data = read_set(write_channels(tmp_path, [""], ["t2"]), channel_names=["t1"])
    assert [case.case.name for case in data.cases] == ["c0"]
    assert "has the channels t2, and must have the channels t1" in str(data.faults[0][1])


def test_names_that_change_with_the_case_are_no_channels(tmp_path):
    data = read_set(write_channels(tmp_path, ["001"], ["002"], ["003"]))
    assert (data.channel_names, brightest(data)) == (None, [[9]] * 3)


def test_listed_files_are_named_by_where_they_differ(tmp_path):
    entries = [{"image": [f"s_{case}_1.nii", f"s_{case}_2.nii"]} for case in (1, 2, 3)]
    (tmp_path / "d.json").write_text(json.dumps({"training": entries}))
    assert [list(case.images) for case in find_cases(tmp_path / "d.json")] == [["1", "2"]] * 3
