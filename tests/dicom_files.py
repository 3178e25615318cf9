"""Small DICOM files that tests write."""

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset

FRAME = "1.2.3.4"
LPS = np.diag([-1.0, -1, 1, 1])
AFFINE = np.array([[-0.8, 0, 0, 10], [0, -0.6, 0, 20], [0, 0, 2.5, -30], [0, 0, 0, 1]])


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def _dataset(kind, modality):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update({"SOPClassUID": kind, "SOPInstanceUID": uid.generate_uid(), "Modality": modality})
    dataset.update({"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": FRAME, "PatientID": "someone"})
    return dataset


def write_series(folder, volume, affine=AFFINE, number=1, suffix="", syntax=None):
    """Names and instance numbers run against the slices' positions."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, paths = LPS @ affine, []
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    for index in range(volume.shape[2]):
        dataset, against = _dataset(uid.CTImageStorage, "CT"), volume.shape[2] - index
        dataset.update({"SeriesInstanceUID": f"1.2.3.5.{number}", "SeriesNumber": number, "InstanceNumber": against})
        dataset.ImagePositionPatient = (lps @ [0, 0, index, 1])[:3].round(5).tolist()
        dataset.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(8).tolist()
        dataset.update({"PixelSpacing": spacing[1::-1].round(6).tolist(), "SliceThickness": round(spacing[2], 6)})
        dataset.update({"RescaleSlope": 1, "RescaleIntercept": -1024})
        dataset.set_pixel_data((volume[..., index].T + 1024).astype(np.uint16), "MONOCHROME2", 16)
        if syntax:
            dataset.compress(syntax)
        paths.append(folder / f"IM{number}_{against}{suffix}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_structure_set(path, contours, affine=AFFINE, frame=FRAME):
    """From lists of (points, 3) voxel positions by name. It refers to no slice."""
    dataset = _dataset(uid.RTStructureSetStorage, "RTSTRUCT")
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    for number, (name, polygons) in enumerate(contours.items(), start=1):
        roi, drawn = Dataset(), Dataset()
        roi.update({"ROINumber": number, "ROIName": name, "ReferencedFrameOfReferenceUID": frame})
        drawn.update({"ReferencedROINumber": number, "ContourSequence": [Dataset() for _ in polygons]})
        for contour, polygon in zip(drawn.ContourSequence, polygons, strict=True):
            points = np.column_stack([polygon, np.ones(len(polygon))]) @ (LPS @ affine).T
            contour.update(
                {"ContourGeometricType": "CLOSED_PLANAR", "ContourData": points[:, :3].ravel().round(4).tolist()}
            )
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.append(drawn)
    dataset.save_as(path, enforce_file_format=True)
    return path


def ring(low, high, height):
    """The square contour round the voxels from low up to high."""
    a, b = low - 0.5, high - 0.5
    return [[a, a, height], [b, a, height], [b, b, height], [a, b, height]]


def image_dataset(pixels, photometric="MONOCHROME2", bits=None, **attributes):
    """From ([frames,] rows, columns[, samples]) stored values, with no geometry."""
    dataset = _dataset(uid.SecondaryCaptureImageStorage, "OT")
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(attributes)
    return dataset


def write(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def edit(path, change):
    dataset = dcmread(path)
    change(dataset)
    return write(path, dataset)


def write_segmentation(path, slices, segments, kind="BINARY"):
    """By highdicom, from a series' files in order and (name, (x, y, z) array) pairs."""
    import highdicom as hd
    from pydicom.sr.codedict import codes

    sources, tissue = [dcmread(file) for file in slices], codes.SCT.Tissue
    for source in sources:
        for name in ("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime"):
            source.setdefault(name, "")
        source.AccessionNumber = ""
    pixels = np.stack([mask.T for _, mask in segments], axis=-1)
    descriptions = [
        hd.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, (name, _) in enumerate(segments, start=1)
    ]
    identity = "1.2.3.6", 1, "1.2.3.6.1", 1, "maker", "model", "1", "0"
    return write(path, hd.seg.Segmentation(sources, pixels, kind, descriptions, *identity))
