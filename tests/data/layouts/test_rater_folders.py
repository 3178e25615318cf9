import numpy as np
import pytest
from PIL import Image

from data.data_sets import areas_in, read_set, touch
from files import FROZEN, infer, save, square
from multirater.data.layouts.registry import find_cases
from multirater.data.settings import DataSettings
from multirater.errors import InputError


def write(root, images=(), masks=()):
    rng = np.random.default_rng(0)
    for name in images:
        save(root / name, rng.integers(0, 256, (16, 16), np.uint8))
    for name in masks:
        save(root / name, square(3, 9).astype(np.uint8) * 255)
    return root


def votes(root, layout=None):
    cases = find_cases(root, DataSettings(layout=layout))
    return {case.name: {each.rater: each.mask.name for each in case.annotations} for case in cases}


def test_nested_raters_pair_whatever_the_prefix_and_letter_case(tmp_path):
    masks = ["Experts/ann/seg_B01.png", "Experts/ann/Seg_b02.png", "Experts/bob/B02_x.tif", "GoldStandard/B01.png"]
    write(tmp_path, ["RawImages/B01.png", "RawImages/B02.png"], masks)
    assert votes(tmp_path) == {
        "B01": {"ann": "seg_B01.png", "GoldStandard": "B01.png"},
        "B02": {"ann": "Seg_b02.png", "bob": "B02_x.tif"},
    }


def test_a_field_of_view_is_no_rater_even_where_it_is_alone(tmp_path):
    for n in (21, 22):
        touch(tmp_path / "training", f"images/{n}_training.tif", f"1st_manual/{n}_manual1.gif", f"mask/{n}_mask.gif")
    for n in ("01", "02"):
        touch(tmp_path / "test", f"images/{n}_test.tif", f"mask/{n}_test_mask.gif")
    cases = find_cases(tmp_path)
    assert [(case.split, len(case.annotations)) for case in cases] == [("test", 0)] * 2 + [("train", 1)] * 2
    assert sum("field of view" in note for case in cases for note in case.notes) == 2
    touch(tmp_path, "test/2nd_manual/01_manual2.gif", "test/2nd_manual/02_manual2.gif")
    assert votes(tmp_path)["test/02_test"] == {"2nd_manual": "02_manual2.gif"}


def test_a_rater_may_have_a_word_for_images_in_its_name(tmp_path):
    write(tmp_path, ["images/1.png"], ["ann_ImageJ/1.png", "masks/original/1.png"])
    assert votes(tmp_path) == {"1": {"ann_ImageJ": "1.png", "original": "1.png"}}


def test_ppm_and_gif_files_are_read(tmp_path):
    for name in ("stare-images/im0001.ppm", "labels-ah/im0001.ah.ppm", "labels-vk/im0001.vk.gif"):
        Image.fromarray(square(3, 9).astype(np.uint8) * 255).save(touch(tmp_path, name) / name)
    assert areas_in(tmp_path, "im0001") == {"foreground": {"labels-ah": 36, "labels-vk": 36}}


@pytest.mark.parametrize("form", ["{split}/{kind}", "{kind}/{split}", "{split}_{kind}"])
def test_splits_above_or_below_keep_one_rater_and_their_own_masks(tmp_path, form):
    for split in ("train", "val", "test"):
        for kind in ("image", "mask"):
            touch(tmp_path / form.format(split=split, kind=f"{kind}s"), f"{kind}_1.nii.gz", f"{kind}_2.nii.gz")
    cases = find_cases(tmp_path)
    assert sorted(case.split for case in cases) == ["test", "test", "train", "train", "val", "val"]
    for case in cases:
        (mask,) = case.annotations
        assert mask.rater == "masks"
        assert str(mask.mask.relative_to(tmp_path)) == str(case.path.relative_to(tmp_path)).replace("image", "mask")


def test_a_mask_with_no_image_is_named(tmp_path):
    write(tmp_path, ["images/case_1.png", "images/case_2.png"], ["masks/case_3.png"])
    with pytest.raises(InputError, match="pair with no image .*case_3.png"):
        read_set(tmp_path)
    write(tmp_path, masks=["masks/case_1.png"])
    assert votes(tmp_path) == {"case_1": {"masks": "case_1.png"}, "case_2": {}}
    assert "left out: case_3.png" in read_set(tmp_path).notes[1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/1.png", "images/1.tif", "masks/1.png"], "fits the images"),
        (["images/l_1.png", "images/l_2.png", "images/r_1.png", "masks/1.png", "masks/2.png"], "fits the images"),
        (["images/1.png", "masks/ann/liver/1.png", "masks/bob/liver/1.png"], "under one name"),
        (["image/1.png", "image/2.png", "label/1.png", "label/2.png"], "--layout rater_folders"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find_cases(touch(tmp_path, *names))


def test_folders_whose_names_do_not_tell_go_by_their_content(tmp_path):
    write(tmp_path, ["scans/1.png", "site_b/1.png"])
    assert votes(tmp_path) == {"scans/1": {}, "site_b/1": {}}
    write(tmp_path, masks=["ann/1.png"])
    assert votes(tmp_path) == {"scans/1": {"ann": "1.png"}, "site_b/1": {}}


def test_case_folders_beside_a_folder_of_masks_stay_cases(tmp_path):
    touch(tmp_path, "scan1/image.png", "scan1/ann.png", "masks/ann.png")
    assert votes(tmp_path)["scan1"] == {"ann": "ann.png"}


def test_the_layout_can_be_forced(tmp_path):
    write(tmp_path, ["chest/1.png"], ["ann/1.png"])
    assert votes(tmp_path) == {"ann/1": {}, "chest/1": {}}
    assert votes(tmp_path, "rater_folders") == {"1": {"ann": "1.png"}}
    (tmp_path / "chest").rename(tmp_path / "images")
    assert votes(tmp_path, "images") == {"ann/1": {}, "images/1": {}}
    with pytest.raises(InputError, match="--layout is 'x'. Choose one of .*nnunet"):
        votes(tmp_path, "x")


@pytest.mark.parametrize("masks", [["rater1/lesion_1.png", "rater1/lesion_2.png"], ["expert/on_t2.png", "raw/x.png"]])
def test_a_case_with_channel_files_keeps_its_raters_folders(tmp_path, masks):
    (case,) = find_cases(write(tmp_path / "case", ["image_t1.png", "image_t2.png"], masks).parent)
    assert list(case.images) == ["t1", "t2"]
    assert [f"{each.rater}/{each.structure}.png" for each in case.annotations] == masks


def test_scans_that_wait_for_labels_are_no_masks(tmp_path):
    write(tmp_path, ["raw/1.png", "to_label/1.png"])
    assert votes(tmp_path) == {"raw/1": {}, "to_label/1": {}}


def test_scans_in_a_folder_that_is_named_like_masks_are_not_dropped(tmp_path):
    write(tmp_path, ["images/left.png", "seg_2024/right.png"])
    assert votes(tmp_path) == {"images/left": {}, "seg_2024/right": {}}


def test_prediction_names_the_files_that_it_leaves_out(tmp_path, caplog):
    data = write(tmp_path / "data", ["images/1.png"], ["masks/1.png", "masks/other.png"])
    infer(FROZEN / "format_1", data, tmp_path / "out")
    assert "other.png" in caplog.text
