"""PNG, TIFF and the other formats that Pillow reads, as a viewer shows them. Axes are (column, row), as in MONAI."""

import re
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL.Image
from PIL import ImageOps, ImageSequence

from ..errors import InputError
from .colour_masks import colour_labels
from .image import MAX_CHANNELS, Image, check_dims, check_size, from_array
from .itk_files import load_with_itk

DESCRIPTION = 270  # TIFF's tag, in which ImageJ and OME say how many channels the pages alternate between
PAGE_CHANNELS = re.compile(r'^channels=(\d+)|SizeC="(\d+)"', re.MULTILINE)
IMAGEJ_STACK = re.compile(r"^images=(?!1$)\d+", re.MULTILINE)


def _is_misread(opened: Any) -> bool:
    """Pillow keeps only the upper 8 of 16 bits a colour, and takes the bytes of a black and white BMP for bits."""
    if opened.format == "BMP":
        return opened.mode == "1" and opened.tile[0][3][1] >= opened.width > 4
    return opened.mode in ("RGB", "RGBA") and opened.format in ("PNG", "TIFF") and ";16" in str(opened.tile[0][3])


def _intensities(opened: PIL.Image.Image) -> np.ndarray:
    is_grey = opened.mode != "P" and len(opened.getbands()) == 1
    return np.atleast_3d(np.asarray(opened if is_grey else opened.convert("RGB")))


def _plain_tiff(path: Path) -> IO[bytes]:
    """A copy of a grey TIFF that Pillow cannot read: of NumPy's 64-bit numbers, or with one header for all pages."""
    import tifffile

    copy = BytesIO()
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        check_size(series.shape, path)
        if series.keyframe.samplesperpixel > 1 or series.keyframe.photometric != tifffile.PHOTOMETRIC.MINISBLACK:
            raise InputError(f"{path} has a kind of pixel that cannot be read. Save it with 8 bits, or as NIfTI.")
        array = series.asarray()
        if series.dtype.name not in ("uint8", "uint16"):
            array = array.astype(np.float32 if series.dtype.kind == "f" else np.int32)
        tifffile.imwrite(copy, array, photometric="minisblack", description=series.keyframe.description, metadata=None)
    return copy


def _description(opened: PIL.Image.Image) -> str:
    return str(getattr(opened, "tag_v2", {}).get(DESCRIPTION, ""))


def _open(file: IO[bytes], path: Path) -> PIL.Image.Image:
    try:
        opened = PIL.Image.open(file)
    except PIL.UnidentifiedImageError as error:
        if path.suffix.lower() in (".tif", ".tiff"):
            return PIL.Image.open(_plain_tiff(path))
        raise InputError(f"{path} cannot be read as a picture. Replace it with a whole copy.") from error
    if IMAGEJ_STACK.search(_description(opened)) and not getattr(opened, "is_animated", False):
        return PIL.Image.open(_plain_tiff(path))
    return opened


def _pages(path: Path, is_mask: bool) -> tuple[list[np.ndarray], dict[int, int]]:
    """``(column, row, channels)`` slices and, for a mask with a palette, each colour's index."""
    pages: list[np.ndarray] = []
    indices: dict[int, int] = {}
    with path.open("rb") as file, _open(file, path) as opened:  # by name, a rotated TIFF is scrambled
        if _is_misread(opened) and getattr(opened, "n_frames", 1) == 1:
            colours = np.atleast_3d(load_with_itk(path)[0])[..., :3]
            if not is_mask or colours.max() < 256:
                return [colours.max(axis=2, keepdims=True) if is_mask else colours], {}
        size = opened.size
        lossy = opened.format in ("JPEG", "MPO") or opened.info.get("compression") == "jpeg"
        description = _description(opened)
        stated = PAGE_CHANNELS.search(description)
        channels = int(stated[1] or stated[2]) if stated and len(opened.getbands()) == 1 else 1
        is_stack = opened.format != "MPO" and getattr(opened, "is_animated", False)
        if not is_stack and IMAGEJ_STACK.search(description):
            raise InputError(f"{path} has fewer pages than its ImageJ header says. Replace it with a whole copy.")
        for page in ImageSequence.Iterator(opened) if is_stack else [opened]:
            check_size((*size, len(pages) + 1), path)
            if page.size != size:  # a thumbnail, or a level of a pyramid
                continue
            page.load()
            shown = ImageOps.exif_transpose(page) if "exif" in page.info else page
            if is_mask:
                labels, palette = colour_labels(shown, lossy, str(path))
                pages.append(labels.T[..., None])
                indices |= palette
            else:
                pages.append(_intensities(shown).swapaxes(0, 1))
    if 1 < channels <= MAX_CHANNELS:  # tifffile calls any stack's pages channels unless it is told otherwise
        pages = [np.concatenate(pages[start : start + channels], axis=2) for start in range(0, len(pages), channels)]
    return pages, indices


def one_channel_if_grey(voxels: np.ndarray) -> np.ndarray:
    """``(channels, x, y, z)`` voxels, with grey that was saved as RGB reduced to one channel."""
    return voxels[:1] if len(voxels) == 3 and (voxels[1:] == voxels[0]).all() else voxels


def read_with_pillow(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    """A 2D image, or a stack of pages. A mask holds `colour_labels`, and its header is its palette's indices."""
    pages, indices = _pages(path, is_mask)
    if len(pages) > 1 and spatial_dims != 2:
        return _stacked(pages, indices, path)
    array = np.concatenate(pages, axis=2)  # in a 2D data set, a few pages are channels
    image = from_array(array if array.shape[2] > 1 else array[..., 0], 2, source=str(path))
    check_dims(2, spatial_dims, array.shape[:2], path)
    return Image(one_channel_if_grey(image.voxels), None, image.shape, 2, image.source, "picture", headers=(indices,))


def _stacked(pages: Sequence[np.ndarray], indices: dict[int, int], source: Path) -> Image:
    voxels = np.moveaxis(np.stack(np.broadcast_arrays(*pages), axis=2), -1, 0)
    return Image(one_channel_if_grey(voxels), None, voxels.shape[1:], 3, str(source), "picture", headers=(indices,))


def read_stack(paths: Sequence[Path], spatial_dims: int | None, is_mask: bool) -> Image:
    """Files of one size as the slices of a volume, in the order given."""
    slices: list[np.ndarray] = []
    indices: dict[int, int] = {}
    for path in paths:
        pages, palette = _pages(path, is_mask)
        slices += pages
        indices |= palette
        check_size((*slices[0].shape, len(paths)), path.parent)
        if slices[-1].shape[:2] != slices[0].shape[:2]:
            raise InputError(
                f"{path} has the shape {slices[-1].shape[:2]}, but {paths[0].name} has {slices[0].shape[:2]}. "
                "Keep only one volume's slices in the folder."
            )
    check_dims(3, spatial_dims, (*slices[0].shape[:2], len(slices)), paths[0].parent)
    return _stacked(slices, indices, paths[0].parent)
