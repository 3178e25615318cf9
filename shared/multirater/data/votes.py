"""Class labels from several raters, with gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .cases import Case

WORTH_SPARSE = 2**12


@dataclass(frozen=True, eq=False)
class Votes:
    """Rater ``rater[k]`` gave item ``item[k]`` the class ``label[k]``. They are in order of item.

    If ``ordered``, the classes are grades from the lowest to the highest.
    """

    item: np.ndarray
    rater: np.ndarray
    label: np.ndarray
    items: int
    raters: int
    classes: int
    ordered: bool = False

    @classmethod
    def from_cases(cls, cases: Sequence[Case], raters: Sequence[str], classes: Sequence[str]) -> Votes:
        """The class labels of some cases, which become the items. Raters and classes are numbered as listed."""
        rater_of, class_of = ({name: k for k, name in enumerate(names)} for names in (raters, classes))
        cast = [
            (k, rater_of[a.rater], class_of[str(a.label)]) for k, case in enumerate(cases) for a in case.annotations
        ]
        item, rater, label = np.array(sorted(cast), int).reshape(-1, 3).T
        return cls(item, rater, label, len(cases), len(raters), len(classes))

    @cached_property
    def matrix(self) -> sparse.csr_array | np.ndarray:
        """How often each item (row) got each class from each rater (column ``rater * classes + label``)."""
        where = (self.item, self.rater.astype(np.int64) * self.classes + self.label)
        shape = (self.items, self.raters * self.classes)
        if shape[0] * shape[1] > WORTH_SPARSE:
            return sparse.csr_array((np.ones(len(self.item)), where), shape=shape)
        dense = np.zeros(shape)
        np.add.at(dense, where, 1)
        return dense

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self.item.searchsorted(np.arange(self.items + 1))

    @cached_property
    def counts(self) -> np.ndarray:
        """``(items, classes)`` counts."""
        flat = np.bincount(self.item * self.classes + self.label, minlength=self.items * self.classes)
        return flat.reshape(self.items, self.classes)

    @cached_property
    def per_rater(self) -> np.ndarray:
        """How many labels each rater gave."""
        return np.bincount(self.rater, minlength=self.raters)

    def on_items(self, chosen: np.ndarray) -> Votes:
        """The votes on some items, numbered anew in that order."""
        counts = self._bounds[chosen + 1] - self._bounds[chosen]
        at = np.repeat(self._bounds[chosen] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        item = np.repeat(np.arange(len(chosen)), counts)
        return replace(self, item=item, rater=self.rater[at], label=self.label[at], items=len(chosen))

    def as_one_rater(self) -> Votes:
        """The same votes, as if one rater had cast them all."""
        return replace(self, rater=np.zeros_like(self.rater), raters=1)

    def as_one_class(self) -> Votes:
        """The same votes with one label, so that their `matrix` says only who labelled what."""
        return replace(self, label=np.zeros_like(self.label), classes=1)

    def where(self, kept: np.ndarray) -> Votes:
        """Some of the votes, on the same items."""
        return replace(self, item=self.item[kept], rater=self.rater[kept], label=self.label[kept])
