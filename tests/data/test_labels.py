import numpy as np
import PIL.Image
import pytest

from files import save, square
from multirater.data.layouts import find_cases
from multirater.data.structures import case_masks, find_structures
from multirater.data.survey import survey
from multirater.errors import InputError

MASK = square(3, 9)
NESTED = MASK + square(5, 7)


def labels_of(folder, **masks):
    save(folder / "image.nii", np.zeros((16, 16), np.int16))
    for rater, mask in masks.items():
        save(folder / f"{rater}.nii", mask)
    return survey(find_cases(folder), 2)[0].labels


def test_binary_masks_are_the_same_however_they_are_saved(tmp_path):
    grey = PIL.Image.fromarray(MASK * 255)
    red = PIL.Image.fromarray(MASK[..., None] * np.uint8([255, 0, 0]))
    pictures = [grey, grey.convert("1"), grey.convert("RGB"), grey.convert("P"), red, red.quantize(2), red.convert("P")]
    pictures.append(PIL.Image.fromarray(np.dstack([np.full((16, 16, 3), 255, np.uint8), MASK * 255])))
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"p{index}.png")
    labels = labels_of(tmp_path, one=MASK, white=MASK * 255, real=MASK.astype(np.float32))
    structures = find_structures(labels)
    (masks,) = case_masks(labels, structures, (16, 16)).values()
    assert len(masks) == 11
    assert all((mask == MASK).all() for mask in masks.values())


def test_values_become_structures_which_may_overlap(tmp_path):
    labels = labels_of(tmp_path, a=NESTED, b=NESTED, empty=MASK * 0)
    assert find_structures(labels) == {"label_1": (1,), "label_2": (2,)}
    structures = find_structures(labels, {"liver": [1, 2], "tumour": [2]})
    sizes = {
        name: {r: m.sum() for r, m in own.items()} for name, own in case_masks(labels, structures, (16, 16)).items()
    }
    assert sizes == {"liver": {"a": 36, "b": 36, "empty": 0}, "tumour": {"a": 4, "b": 4, "empty": 0}}


@pytest.mark.parametrize(
    ("masks", "asked", "message"),
    [
        ({"a": MASK, "b": NESTED}, None, r"found \[1, 2\], of which only rater b uses 2"),
        ({"a": MASK, "b": MASK * 2}, None, "only rater a uses 1"),
        ({"a": MASK}, {"liver": [3]}, r"structure liver.*\[1\]"),
        ({"a": MASK * 0}, None, "expected a mask that outlines it"),
        ({"a": MASK * 0.4}, None, "rater a: .*whole label values, found 0.4"),
        ({"a": MASK[1:]}, None, r"rater a: .*\(16, 16\), found \(15, 16\)"),
        ({"a": np.dstack([MASK] * 3)}, None, "expected a 2D mask"),
        ({"a": NESTED, "b": MASK * 255}, {"x": [1], "y": [2]}, "found 255"),
    ],
)
def test_doubtful_masks_are_refused(tmp_path, masks, asked, message):
    def read():
        labels = labels_of(tmp_path, **masks)
        case_masks(labels, find_structures(labels, asked), (16, 16))

    with pytest.raises(InputError, match=message):
        read()
