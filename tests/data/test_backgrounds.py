import numpy as np
import PIL.Image
import pytest

from data.data_sets import areas_in, masks_in, write_case
from files import dice, save, square
from multirater.errors import InputError

MASK = square(3, 9)
NESTED = MASK + square(5, 7)
BLACK, WHITE, RED, GREEN, BLUE = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255)


def painted(labels, *colours):
    return np.uint8(colours)[labels]


def with_palette(labels, *colours):
    picture = PIL.Image.fromarray(labels)
    picture.putpalette(np.ravel(colours).tolist())
    return picture


def test_binary_masks_are_the_same_however_they_are_saved(tmp_path):
    grey, red = PIL.Image.fromarray(MASK * 255), PIL.Image.fromarray(painted(MASK, BLACK, RED))
    pictures = [grey, grey.convert("1"), grey.convert("RGB"), grey.convert("P"), red, red.quantize(2), red.convert("P")]
    pictures += [PIL.Image.fromarray(painted(MASK, (*WHITE, 0), (*ink, 255))) for ink in (WHITE, BLACK)]
    pictures += [PIL.Image.fromarray(255 - MASK * 255), PIL.Image.fromarray(painted(MASK, WHITE, RED))]
    pictures += [with_palette(MASK, WHITE, BLACK), PIL.Image.fromarray(MASK * np.uint16(65535))]
    write_case(tmp_path / "c", {"one": MASK, "white": MASK * 255, "real": MASK.astype(np.float32)})
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"c/p{index}.png")
    (masks,) = masks_in(tmp_path)["c"].values()
    assert len(masks) == 16
    assert [rater for rater, mask in masks.items() if not np.array_equal(mask, MASK)] == []


def test_blank_masks_and_those_at_the_edge_follow_their_raters_habit(tmp_path):
    drawings = {"c": MASK, "d": square(2, 6), "empty": MASK * 0, "full": square(0, 16), "most": square(0, 14)}
    for name, mask in drawings.items():
        write_case(tmp_path / name, {"ann": mask * 255, "bob": 255 - mask * 255}, ".png")
    for name, structures in masks_in(tmp_path).items():
        for rater in ("ann", "bob"):
            assert np.array_equal(structures["foreground"][rater], drawings[name]), (name, rater)


def test_one_inverted_mask_follows_the_other_raters(tmp_path):
    for name in "cde":
        write_case(tmp_path / name, {"ann": MASK * 255, "bob": 255 - MASK * 255 if name == "e" else MASK * 255}, ".png")
    assert areas_in(tmp_path, "e") == {"foreground": {"ann": 36, "bob": 36}}


def test_an_ambiguous_background_is_refused_until_it_is_stated(tmp_path):
    for name in "cde":
        write_case(tmp_path / name, {"ann": 255 - MASK * 255 if name == "e" else MASK * 255}, ".png")
    with pytest.raises(InputError, match="e/ann.png may show .* --background"):
        masks_in(tmp_path)
    assert areas_in(tmp_path, "e", background="black") == {"foreground": {"ann": 220}}
    assert areas_in(tmp_path, "e", background="white") == {"foreground": {"ann": 36}}
    with pytest.raises(InputError, match="Choose black or white"):
        masks_in(tmp_path, background="grey")


def test_each_rater_may_have_a_different_colour(tmp_path):
    write_case(tmp_path, {"ann": painted(MASK, BLACK, RED), "bob": painted(MASK, WHITE, BLUE)}, ".png")
    assert areas_in(tmp_path) == {"foreground": {"ann": 36, "bob": 36}}


def test_labels_go_by_colour_whatever_the_palettes_order(tmp_path):
    write_case(tmp_path, {"cy": painted(NESTED, WHITE, RED, GREEN)}, ".png")
    with_palette(NESTED, BLACK, RED, GREEN).save(tmp_path / "ann.png")
    with_palette(2 * NESTED % 3, BLACK, GREEN, RED).save(tmp_path / "bob.png")
    assert list(areas_in(tmp_path).values()) == [dict.fromkeys(["ann", "bob", "cy"], area) for area in (4, 32)]


def test_palettes_that_agree_keep_their_label_values(tmp_path):
    for rater in ("ann", "bob"):
        with_palette(NESTED, BLACK, RED, GREEN).save(write_case(tmp_path, {}, ".png") / f"{rater}.png")
    assert areas_in(tmp_path) == {"label_1": {"ann": 32, "bob": 32}, "label_2": {"ann": 4, "bob": 4}}


def test_blurred_edges_and_specks_make_no_structure(tmp_path):
    fine = np.linalg.norm(np.indices((320, 320)) - 159.5, axis=0) < 100
    smooth = PIL.Image.fromarray(fine * np.uint8(255)).reduce(4)
    disc = np.asarray(smooth) > 127
    specked = np.where(disc, 0, 255).astype(np.uint8)
    specked[40, 40] = 24
    write_case(tmp_path / "c", {"specked": specked}, ".png", disc.shape)
    save(tmp_path / "c/smooth.png", np.asarray(smooth))
    smooth.save(tmp_path / "c/lossy.jpg")
    (masks,) = masks_in(tmp_path)["c"].values()
    assert len(masks) == 3
    assert min(dice(mask, disc) for mask in masks.values()) > 0.99
