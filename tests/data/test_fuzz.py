"""Mangled listings, folders and files end in a result or an `InputError`. FUZZ_SEEDS=2000 runs for some minutes."""

import json
import os
import random
from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk

from dicom_files import ring, write_series, write_structure_set
from files import save, square
from multirater.data.cases import MaskFile
from multirater.data.images import read_file
from multirater.data.label_tables import read_labelling
from multirater.data.labels import read_label_file
from multirater.data.layouts import find_cases
from multirater.data.points import read_points
from multirater.errors import InputError

SEEDS = pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", 2))))
PIECES = [
    *",;\t|\"'\n\r\0\\/.-[]{}: ",
    "",
    "image",
    "label",
    "rater",
    "NA",
    "null",
    "1e999",
    "²",
    "\ufeff",
    "é",
    "..",
    "9" * 5000,
]
LISTINGS = {
    "manifest.csv": (find_cases, "case,image,rater,mask,split\na,a.png,r,m.png,train\nb,b.png,r,n.png,val\n"),
    "list.json": (
        find_cases,
        json.dumps({"training": [{"image": ["a.png"], "label": {"r": "m.png"}, "case": "a"}, "b.png"]}),
    ),
    "long.csv": (read_labelling, "image,rater,label,truth\na,r,1,1\nb,s,2,1\n"),
    "wide.csv": (read_labelling, "image,r,s,split,patient\na,1,,train,p\nb,cat,2,val,q\n"),
    "points.csv": (read_points, "l,p,s,case\n1,2.5,3,a\n"),
    "points.json": (
        read_points,
        json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": [1, 2, 3]}]}]}),
    ),
}
NAMES = [
    "image",
    "images",
    "gt",
    "image_1",
    "image_t2",
    "mask-0",
    "slice-1",
    "a_l0",
    "train",
    "test",
    "task01_seg01",
    "a",
    "A",
    "é",
    ".",
    "summary",
    "patient",
]
ENDINGS = ["", "", "", ".png", ".nii.gz", ".dcm", ".seg.nrrd", ".txt", ".json"]


@SEEDS
def test_listings(seed, tmp_path):
    rng, accepted = random.Random(seed), 0
    for name, (reader, text) in list(LISTINGS.items()) * 30:
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randrange(6) :]
        (tmp_path / name).write_text(text, encoding="utf-8")
        with suppress(InputError):
            accepted += len(reader(tmp_path / name)) > 0
    assert 0 < accepted < 180


@SEEDS
def test_folders(seed, tmp_path):
    rng = random.Random(seed)
    for _ in range(60):
        path = tmp_path.joinpath(*rng.choices(NAMES, k=rng.randrange(3)), rng.choice(NAMES) + rng.choice(ENDINGS))
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(rng.choice([tmp_path, tmp_path / "gone", path])) if rng.random() < 0.1 else path.touch()
        with suppress(InputError):
            names = [case.name for case in find_cases(tmp_path, rng.choice([None, 1, 2]), rng.choice([2, 3]))]
            assert len(set(names)) == len(names)


@SEEDS
def test_files(seed, tmp_path):
    rng, volume = random.Random(seed), np.dstack([square(2, 6, 8)] * 3).astype(np.int16)
    slices = write_series(tmp_path / "image", volume)
    image = read_file(tmp_path / "image", 3)
    sitk.WriteImage(sitk.GetImageFromArray(volume.T), tmp_path / "a.nrrd")
    outlines = write_structure_set(tmp_path / "a.dcm", {"x": [ring(2, 5, 1)]})
    for path in [slices[1], outlines, save(tmp_path / "a.nii", volume, image.affine), tmp_path / "a.nrrd"] * 5:
        content = bytearray(original := path.read_bytes())
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        with suppress(InputError):
            find_cases(tmp_path / "image", 1, 3)
        with suppress(InputError):
            assert all(label.voxels.ndim == 3 for label in read_label_file(MaskFile(path, "a"), image))
        path.write_bytes(original)
