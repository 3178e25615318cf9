import pytest

from multirater.data.cases import Case
from multirater.errors import InputError
from multirater.evaluation.saved_places import find_saved


def places(folder, files, names, others=()):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    saved = find_saved(folder, [Case(name, {}) for name in names], [Case(name, {}) for name in others])
    return {case: path.relative_to(folder).as_posix() for case, path in saved.items()}


@pytest.mark.parametrize(
    "pattern", ["{}.nii", "{}_pred.nii.gz", "seg-{}.png", "test/unet_{}_fold0.nrrd", "{}.pred.npy"]
)
def test_names_may_share_a_prefix_and_a_suffix(tmp_path, pattern):
    files = {f"test/{name}": pattern.format(name) for name in ("c1", "c10", "c1_2")}
    assert places(tmp_path, [*files.values(), "cases.csv"], files) == files


def test_another_cases_prediction_never_stands_in(tmp_path):
    assert places(tmp_path, ["c10.nii", "c1_2.nii", "._c1.nii"], ["c1"], others=["c1_2"]) == {}


def test_only_the_case_without_a_file_is_missing(tmp_path):
    assert list(places(tmp_path, ["b_pred.nii", "c_pred.nii"], "abc")) == ["b", "c"]


def test_two_suffixes_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a_pred.nii and .*a_prob.nii are predictions of case a"):
        places(tmp_path, ["a_pred.nii", "a_prob.nii"], "a")
