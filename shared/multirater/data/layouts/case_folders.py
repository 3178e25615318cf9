"""A folder per case: ``image`` or ``image_<channel>``, beside ``<rater>`` files or ``<rater>/<structure>`` folders."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError, attempt, listed
from ...io import dicom
from ...io.formats import format_of, segment_reader
from ...io.tables import read_text
from ..cases import Annotation, Case
from ..channels import IMAGE, by_channel
from ..splits import split_of
from .folders import Folder, patient_in

QUBIQ_MASK = re.compile(r"(task\d+)_(seg\d+)", re.IGNORECASE)
NUMBERED = re.compile(r"(?:image|img|im|slice|mask|z)?[-_ ]?\d+", re.IGNORECASE)
PATIENT_FILE = "patient.txt"


def is_volume(folder: Folder) -> bool:
    """Whether a folder's files are the slices of one image or mask."""
    if files := folder.dicom_files:
        try:
            return not dicom.segmentation_kind(dicom.read_dataset(files[0]))
        except InputError:
            return True  # reading the case raises it again
    return len(folder.files) > 1 and all(NUMBERED.fullmatch(s) and format_of(p) == "picture" for s, p in folder.files)


def _rater_folder(folder: Folder, rater: str, is_stack: bool) -> list[Annotation]:
    """A file or a folder of slices is named after its structure, unless it is alone and names its own segments."""
    if is_volume(folder) and (is_stack or len(folder.dicom_files) > 1):
        return [Annotation(rater, folder.path)]
    if len(folder.files) == 1:
        _, path = folder.files[0]
        may_name_segments = folder.dicom_files or path.name.lower().endswith(".seg.nrrd")
        if may_name_segments and attempt(segment_reader, path) is not None:
            return [Annotation(rater, path)]  # if it is damaged, reading the case raises that again
    volumes = [(name, folder.path / name) for name in folder.folders if is_volume(folder.sub(name))]
    return [Annotation(rater, path, stem) for stem, path in folder.files + volumes]


def find(folder: Folder) -> list[Case]:
    """The folder's case, if it is one."""
    images = [(stem, path) for stem, path in folder.files if IMAGE.fullmatch(stem)]
    stacks = [name for name in folder.folders if IMAGE.fullmatch(name) and is_volume(folder.sub(name))]
    images += [(name, folder.path / name) for name in stacks]
    numbered = all(stem[len("image_") :].isdigit() for stem, _ in images)
    slices = numbered and len(folder.dicom_files) >= len(images) > 1
    if not images or slices or (numbered and folder.channels not in (None, len(images))):
        return []  # image_1, image_2 and so on are then separate images
    if len({stem.lower() for stem, _ in images} - {"image"}) < len(images) > 1:
        names = listed(path.name for _, path in images)
        raise InputError(f"{folder.path} has the images {names}. Keep one, or one image_<channel> file per channel.")
    return [case_in(folder, images, stacks)]


def case_in(folder: Folder, images: Sequence[tuple[str, Path]] = (), stacks: Sequence[str] = ()) -> Case:
    """A folder as a case, in which all but the images, and their folders of slices, are masks."""
    annotations = []
    unread = list(folder.unread)
    for stem, path in (file for file in folder.files if file not in images):
        match = QUBIQ_MASK.fullmatch(stem)
        annotations.append(Annotation(match[2].lower(), path, match[1].lower()) if match else Annotation(stem, path))
    for rater in (name for name in folder.folders if name not in stacks):
        subfolder = folder.sub(rater)
        masks = _rater_folder(subfolder, rater, bool(stacks) or not images)
        deeper = [subfolder.sub(name) for name in subfolder.folders]
        annotations += masks
        unread += subfolder.unread
        unread += [each.path for each in deeper if each.files and each.path not in (mask.mask for mask in masks)]
    note = folder.path / PATIENT_FILE
    patient = read_text(note).strip() if note.is_file() else patient_in(folder.name())
    channels = by_channel([path for _, path in images]) if images else {}
    split = split_of(folder.parts[:-1])
    return Case(folder.name(), channels, tuple(annotations), patient, split, skipped=tuple(unread))
