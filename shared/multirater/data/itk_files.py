"""NRRD, MetaImage and compressed DICOM, through ITK. Importing it takes seconds, so only these formats do."""

from __future__ import annotations

import threading
from pathlib import Path

import numpy as np

from .image import LPS, check_size

LOADING = threading.Lock()  # ITK loads its modules on first use


def read_itk(path: Path) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
    """The voxels with any components last, their affine, and the header's ``Segment`` fields."""
    with LOADING:
        import itk

        header = itk.ImageIOFactory.CreateImageIO(str(path), itk.CommonEnums.IOFileMode_ReadMode)
        if header is None:
            raise OSError("its format is not the one that its name says")
        header.SetFileName(str(path))
        header.ReadImageInformation()
        sizes = [header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())]
        check_size([*sizes, header.GetNumberOfComponents()], path)
        kinds = {"unsigned_char": itk.UC, "char": itk.SS, "short": itk.SS, "unsigned_short": itk.US}
        stored = header.GetComponentTypeAsString(header.GetComponentType())
        layout = itk.VectorImage if header.GetNumberOfComponents() > 1 else itk.Image
        wide = itk.D if stored == "double" else itk.F  # ITK is built for few number types
        reader = itk.ImageFileReader[layout[kinds.get(stored, wide), len(sizes)]].New(
            FileName=str(path), ImageIO=header
        )
        reader.Update()
        image = reader.GetOutput()
        array, dims = itk.array_from_image(image).T, min(image.GetImageDimension(), 3)
        fields = header.GetMetaDataDictionary()
        segments = {key: fields[key] for key in fields.GetKeys() if key.startswith("Segment")}
        lps = np.eye(4)
        lps[:dims, :dims] = (itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing()))[:dims, :dims]
        lps[:dims, 3] = np.array(image.GetOrigin())[:dims]
    return np.moveaxis(array, 0, -1) if array.ndim > len(sizes) else array, LPS @ lps, segments
