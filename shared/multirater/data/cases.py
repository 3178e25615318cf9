"""The one description of a data set that every layout becomes, for masks and for class labels alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

UNNAMED = ""  # the channel name of a file that is the whole image


@dataclass(frozen=True, slots=True)
class Annotation:
    """One rater's annotation of a case: a mask or a class.

    Attributes:
        structure: what a mask shows. Without it, the mask's label values or segment names say what is what.
        value_names: the structure of each label value, where the rater's tool stored that beside the mask.
    """

    rater: str
    mask: Path | None = None
    structure: str | None = None
    label: str | None = None
    value_names: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Case:
    """An image and its annotations. One that nobody made is absent, never empty.

    Attributes:
        name: unique in its data set; outputs go in a folder of this name.
        images: by channel name, a file or a folder of slices. Empty if the data set is masks alone.
        patient: the case's own name if the data does not say.
        split: ``train``, ``val``, ``test``, or None if the data does not say.
        anonymous: in this layout, a rater's name is not one person.
        truth: the true class, which only evaluation reads.
        array: the image or feature vector itself, if it has no file of its own.
        skipped: files that sit where a rater's would, in a format that is not read.
        structures: the label values of each structure, where the data set names them.
        notes: what the layout left out of the data set, and why.
        predictions: files that the grid must hold too, where the masks are segments that come without a grid.
    """

    name: str
    images: Mapping[str, Path]
    annotations: tuple[Annotation, ...] = ()
    patient: str = ""
    split: str | None = None
    anonymous: bool = False
    truth: str | None = None
    array: np.ndarray | None = field(default=None, repr=False, compare=False)
    skipped: tuple[Path, ...] = ()
    structures: tuple[tuple[str, tuple[int, ...]], ...] = ()
    notes: tuple[str, ...] = ()
    predictions: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if not self.patient:
            object.__setattr__(self, "patient", self.name)

    @property
    def path(self) -> Path:
        """The first channel's file or, with no image, the first mask."""
        return next(chain(self.images.values(), filter(None, (annotation.mask for annotation in self.annotations))))
