"""A folder's images and subfolders, as every folder layout sees them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ...io.formats import DETACHED, format_of, image_stem
from ...io.names import natural_key
from ...system.outputs import RECORD, written_in
from ..splits import PATIENT, split_of

MAKE_DATA = ("simulate", "demo")  # the commands whose outputs are cases
PAPERWORK = re.compile(r".*\.(txt|md|pdf|docx?|log|ini|db|bak|html)|DICOMDIR|LICENSE|README|.*~", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    """One folder of a data set. Hidden files and our own recorded outputs are left out.

    Attributes:
        parts: its path below the data set's root.
        files: the images in it, each with its name less the extension.
        unread: the other files, but for paperwork and the companions of images.
        spatial_dims: whether slices are wanted one by one or as volumes.
        channels: how many an image has, if known. It tells numbered images from the numbered channels of one.
        masks_alone: no image was found with a mask, so a layout may take masks that have none.
    """

    path: Path
    parts: tuple[str, ...]
    files: list[tuple[str, Path]]
    folders: list[str]
    unread: list[Path]
    outputs: frozenset[Path]
    spatial_dims: int
    channels: int | None
    masks_alone: bool = False

    @classmethod
    def read(
        cls,
        path: Path,
        spatial_dims: int,
        channels: int | None,
        parts: tuple[str, ...] = (),
        outputs: frozenset[Path] = frozenset(),
    ) -> Folder:
        """List a folder, in natural order. ``outputs`` are the recorded files of the folders above it."""
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: natural_key(entry.name))
        if any(entry.name == RECORD for entry in entries):
            outputs |= written_in(path, except_commands=MAKE_DATA)
        entries = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX", "~$"))]
        folders = [entry.name for entry in entries if os.path.isdir(entry)]  # noqa: PTH112
        names = {entry.name for entry in entries}.difference(folders)
        paths = [path / entry.name for entry in entries if entry.name in names]
        paths = [file for file in paths if file not in outputs] if outputs else paths
        files = [(image_stem(file.name), file) for file in paths if format_of(file)]
        companions = {(stem + suffix).lower() for stem, _ in files for suffix in (*DETACHED, ".json")}
        others = sorted(set(paths).difference(file for _, file in files))
        unread = [file for file in others if file.name.lower() not in companions and not PAPERWORK.fullmatch(file.name)]
        return cls(path, parts, files, folders, unread, outputs, spatial_dims, channels)

    def sub(self, name: str) -> Folder:
        """A subfolder."""
        folder = Folder.read(self.path / name, self.spatial_dims, self.channels, (*self.parts, name), self.outputs)
        return replace(folder, masks_alone=True) if self.masks_alone else folder

    def tree(self, above: frozenset[Path] = frozenset()) -> Iterator[Folder]:
        """This folder, and all below it. A link back up is not followed."""
        yield self
        above |= {self.path.resolve()}
        for name in self.folders:
            if (self.path / name).resolve() not in above:
                yield from self.sub(name).tree(above)

    @property
    def dicom_files(self) -> list[Path]:
        """Those of the ``files`` that are DICOM."""
        return [path for _, path in self.files if format_of(path) == "dicom"]

    @property
    def split(self) -> str | None:
        """The split of the cases below this folder."""
        return split_of(self.parts)

    def name(self, *parts: str) -> str:
        """The case name of this folder, or of something in it."""
        return "/".join([*self.parts, *parts]) or self.path.name


def without_words(name: str, *patterns: str) -> str:
    """A name less the whole words that match, in any letter case: ``RS_ann`` less ``rs`` is ``ann``."""
    words = "|".join(filter(None, patterns))
    return re.sub(rf"(?<![^\W_])(?:{words})(?:[-_. ]+|$)", "", name, flags=re.IGNORECASE).strip("-_. ")


def patient_in(name: str) -> str:
    """The patient in a case name such as ``patient07/visit2`` or ``sub-07_ses-2``; empty if the name says no more."""
    parts = name.split("/")
    for depth, part in enumerate(parts, start=1):
        match = PATIENT.match(part)
        if match and (depth < len(parts) or re.match(r"[-_ .]", part[match.end() :])):
            return match[0].lower()
    return ""
