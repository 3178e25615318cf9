"""NRRD and MetaImage, through ITK. Importing it takes seconds, so only these formats do."""

import re
import threading
from pathlib import Path

import numpy as np

from .image import LPS, Image, check_size, from_array

LOADING = threading.Lock()  # ITK loads its modules on first use
LONGEST_HEADER = 2**20
SPACING = re.compile(r"^(space ?directions|spacings|ElementSpacing|ElementSize)\b", re.MULTILINE | re.IGNORECASE)
MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001, "nm": 1e-6}


def text_header(path: Path) -> str:
    """The text before the voxels of a NRRD or MetaImage file."""
    with path.open("rb") as file:
        start = file.read(LONGEST_HEADER)
    end = rb"\r?\n\r?\n" if start.startswith(b"NRRD") else rb"\nElementDataFile"
    return re.split(end, start, maxsplit=1)[0].decode(errors="replace")


def load_with_itk(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels, with any components last, and their affine in mm."""
    with LOADING:
        import itk

        header = itk.ImageIOFactory.CreateImageIO(str(path), itk.CommonEnums.IOFileMode_ReadMode)
        if header is None and path.suffix in (".MHA", ".MHD"):  # ITK knows these only in lower case
            header = itk.MetaImageIO.New()
        if header is None:
            raise OSError("its format is not the one that its name says")
        header.SetFileName(str(path))
        header.ReadImageInformation()
        sizes = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        check_size([*sizes, header.GetNumberOfComponents()], path)
        kinds = {"unsigned_char": itk.UC, "char": itk.SS, "short": itk.SS, "unsigned_short": itk.US, "double": itk.D}
        kind = kinds.get(header.GetComponentTypeAsString(header.GetComponentType()), itk.F)  # ITK is built for few
        layout = itk.VectorImage if header.GetNumberOfComponents() > 1 else itk.Image
        reader = itk.ImageFileReader[layout[kind, len(sizes)]].New(FileName=str(path), ImageIO=header)
        reader.Update()
        image = reader.GetOutput()
        array = itk.array_from_image(image).T
        dims = min(len(sizes), 3)
        lps = np.eye(4)
        lps[:dims, :dims] = (itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing()))[:dims, :dims]
        lps[:dims, 3] = np.array(image.GetOrigin())[:dims]
    if unit := re.search(r'^(?:space )?units: *(?:"" *)?"(\w+)"', text_header(path), re.MULTILINE):  # ITK ignores it
        lps[:dims] *= MILLIMETRES.get(unit[1], 1.0)
    return np.moveaxis(array, 0, -1) if array.ndim > len(sizes) else array, LPS @ lps


def read_with_itk(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    """Read an image or a label map. It has no affine if the header states no spacing."""
    array, affine = load_with_itk(path)
    return from_array(array, spatial_dims, affine if SPACING.search(text_header(path)) else None, str(path), "itk")
