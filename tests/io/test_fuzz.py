"""Mangled listings, folders and files end in a result or an `InputError`. FUZZ_SEEDS=200 runs for some minutes."""

import json
import multiprocessing
import os
import random
import re
import resource
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from dicom_files import ring, write_segmentation, write_series, write_structure_set
from multirater.data.cases import Annotation
from multirater.data.checks import listing_faults
from multirater.data.layouts.registry import find_cases, find_data
from multirater.data.masks import read_mask
from multirater.errors import InputError, raise_faults
from multirater.io.formats import read_file
from multirater.io.nifti import nifti_bytes
from multirater.io.points import read_points
from multirater.io.slicer import segmentation_bytes

SEEDS = pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SEEDS", 1))))
CPU_SECONDS = 60
RESERVED_BYTES = 5 * 2**30  # pydicom reserves what a damaged length claims, and does not use it
USED_KILOBYTES = 2**19
STATM = Path("/proc/self/statm")
PIECES = [*",;\t|\"'\n\r\0\\/.-[]{}: ²\ufeffé", "", "image", "label", "rater", "NA", "null", "1e999", "..", "9" * 5000]
PIECES += ["[" * 5000]
NUMBERS = [b"0", b"-1", b"2", b"99", b"1e9", b"1e99", b"nan", b"inf", b"", b"70000"]
LISTINGS = {
    "manifest.csv": (find_data, "case,image,rater,mask,split\na,a.png,r,m.png,train\nb,b.png,r,n.png,val\n"),
    "list.json": (
        find_data,
        json.dumps({"training": [{"image": ["a.png"], "label": {"r": "m.png"}, "case": "a"}, "b.png"]}),
    ),
    "long.csv": (find_data, "image,rater,label,truth\na,r,1,1\nb,s,2,1\n"),
    "wide.csv": (find_data, "image,r,s,split,patient\na,1,,train,p\nb,1,2,val,q\n"),
    "points.csv": (read_points, "l,p,s,case\n1,2.5,3,a\n"),
    "points.json": (
        read_points,
        json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": [{"position": [1, 2, 3]}]}]}),
    ),
}
NAMES = ["image", "images", "gt", "image_1", "image_t2", "mask-0", "slice-1", "a_l0", "train", "test", "task01_seg01"]
NAMES += ["a", "A", "é", ".", "summary", "patient"]
ENDINGS = ["", "", "", ".png", ".nii.gz", ".dcm", ".seg.nrrd", ".txt", ".json"]

pytestmark = pytest.mark.skipif(not STATM.exists(), reason="the memory cap needs Linux")


def survives(read, path, variants):
    """In a capped process, each variant is read or refused by name, and not all end alike."""

    def run():
        warnings.simplefilter("ignore")
        memory = int(STATM.read_text().split()[0]) * resource.getpagesize() + RESERVED_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        refusals = []
        for content in variants:
            path.write_bytes(content)
            try:
                read(path)
            except InputError as error:
                refusals.append(error)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < USED_KILOBYTES
        assert 0 < len(refusals) < len(variants)
        assert not [error for error in refusals if isinstance(error.__cause__, MemoryError)]
        assert not [error for error in refusals if str(path.parent) not in str(error)]

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode == 0


def mangled(rng, original):
    content = bytearray(original)
    for _ in range(rng.randrange(3)):
        numbers = list(re.finditer(rb"-?\d[\d.]*", content))
        if numbers and rng.random() < 0.5:
            start, stop = rng.choice(numbers).span()
            content[start:stop] = rng.choice(NUMBERS).ljust(stop - start)[: stop - start]
        else:
            content[rng.randrange(len(content))] = rng.choice([0, 1, 255, rng.randrange(256)])
    return content[: rng.randrange(len(content))] if rng.random() < 0.1 else content


@SEEDS
@pytest.mark.parametrize("name", LISTINGS)
def test_a_mangled_listing_is_read_or_refused(tmp_path, seed, name):
    rng, variants = random.Random(seed), []
    for _ in range(100):
        read, text = LISTINGS[name]
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randrange(6) :]
        variants.append(text.encode())
    assert survives(read, tmp_path / name, variants)


@SEEDS
def test_a_random_folder_is_refused_or_has_cases_with_distinct_names(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(60):
        path = tmp_path.joinpath(*rng.choices(NAMES, k=rng.randrange(3)), rng.choice(NAMES) + rng.choice(ENDINGS))
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(rng.choice([tmp_path, tmp_path / "gone", path])) if rng.random() < 0.1 else path.touch()
        with suppress(InputError):
            cases = find_cases(tmp_path, None, rng.choice([2, 3]), rng.choice([None, 1, 2]))
            assert len({case.name for case in cases}) == len(cases) or list(listing_faults(cases))


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    """An image, and the folder of one mask in several formats."""
    folder, mask = tmp_path_factory.mktemp("masks"), np.pad(np.ones((4, 4, 3), bool), [(2, 6), (3, 3), (0, 0)])
    slices = write_series(folder / "image", mask * 1)
    image = read_file(folder / "image", 3)
    write_structure_set(folder / "contours.dcm", {"x": [ring(2, 8, 1), ring(4, 6, 1)], "y": [ring(2, 5, 2)]})
    write_segmentation(folder / "segments.dcm", slices, [("x", mask)])
    (folder / "a.seg.nrrd").write_bytes(segmentation_bytes(np.array([mask, ~mask]), ["x", "y"], image))
    (folder / "a.nii.gz").write_bytes(nifti_bytes(mask, image))
    picture = PIL.Image.fromarray(np.dstack([mask[..., 0].T * np.uint8(level) for level in (255, 90, 0)]))
    for name in ("a.png", "a.jpg", "a.gif", "a.bmp", "a.tif"):
        picture.save(folder / name)
    read_mask(Annotation("rater", folder / "a.seg.nrrd"), image)  # loads ITK once for all processes
    return folder


@SEEDS
@pytest.mark.parametrize(
    "name", ["contours.dcm", "segments.dcm", "a.seg.nrrd", "a.nii.gz", "a.png", "a.jpg", "a.gif", "a.bmp", "a.tif"]
)
def test_a_mangled_mask_is_read_or_refused(tmp_path, masks, seed, name):
    rng = random.Random(seed)
    image = read_file(masks / "image", 3) if name.endswith(("dcm", "nrrd", "gz")) else read_file(masks / "a.png", 2)

    def read(path):
        labels = read_mask(Annotation("a", path), image)
        raise_faults(label.fault for label in labels if label.fault)
        assert all(label.dense().shape == image.voxels.shape[1:] for label in labels)

    assert survives(read, tmp_path / name, [mangled(rng, (masks / name).read_bytes()) for _ in range(60)])


@SEEDS
def test_a_series_with_a_mangled_slice_is_read_or_refused(tmp_path, seed):
    rng, path = random.Random(seed), write_series(tmp_path, np.zeros((4, 4, 3)))[1]
    variants = [mangled(rng, path.read_bytes()) for _ in range(60)]
    assert survives(lambda path: read_file(path.parent, 3), path, variants)
