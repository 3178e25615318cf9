"""Class labels from several raters, with gaps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

WORTH_SPARSE = 2**12


@dataclass(frozen=True, eq=False)
class Votes:
    """Rater ``rater[k]`` gave item ``item[k]`` the class ``label[k]``. They are in order of item."""

    item: np.ndarray
    rater: np.ndarray
    label: np.ndarray
    items: int
    raters: int
    classes: int

    @cached_property
    def matrix(self) -> sparse.csr_array | np.ndarray:
        """How often each item (row) got each class from each rater (column ``rater * classes + label``)."""
        where = (self.item, self.rater.astype(np.int64) * self.classes + self.label)
        shape = (self.items, self.raters * self.classes)
        if shape[0] * shape[1] > WORTH_SPARSE:
            return sparse.csr_array((np.ones(len(self.item)), where), shape=shape)
        np.add.at(dense := np.zeros(shape), where, 1)
        return dense

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self.item.searchsorted(np.arange(self.items + 1))

    @cached_property
    def tally(self) -> np.ndarray:
        """``(items, classes)`` counts."""
        flat = np.bincount(self.item * self.classes + self.label, minlength=self.items * self.classes)
        return flat.reshape(self.items, self.classes)

    @cached_property
    def per_rater(self) -> np.ndarray:
        """How many labels each rater gave."""
        return np.bincount(self.rater, minlength=self.raters)

    def of_items(self, chosen: np.ndarray) -> Votes:
        """The votes on some items, numbered anew in that order."""
        counts = self._bounds[chosen + 1] - self._bounds[chosen]
        at = np.repeat(self._bounds[chosen] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        item = np.repeat(np.arange(len(chosen)), counts)
        return Votes(item, self.rater[at], self.label[at], len(chosen), self.raters, self.classes)

    def by_anyone(self) -> Votes:
        """The same votes, as if one rater had cast them all."""
        return replace(self, rater=np.zeros_like(self.rater), raters=1)

    def where(self, kept: np.ndarray) -> Votes:
        """Some of the votes, on the same items."""
        return replace(self, item=self.item[kept], rater=self.rater[kept], label=self.label[kept])


@dataclass(frozen=True, eq=False)
class Item:
    """Something to classify: a file, or ``pixels`` that are already in memory. ``truth`` is for evaluation alone."""

    name: str
    path: Path
    patient: str
    split: str | None = None
    truth: str | None = None
    pixels: np.ndarray | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Labelling:
    """Items and the votes on them, with the names that the votes' numbers stand for."""

    items: Sequence[Item]
    raters: Sequence[str]
    classes: Sequence[str]
    votes: Votes

    def __len__(self) -> int:
        return len(self.items)

    def subset(self, kept: Iterable[bool]) -> Labelling:
        """Some of the items."""
        chosen = np.flatnonzero(np.fromiter(kept, bool, len(self)))
        return replace(self, items=[self.items[k] for k in chosen.tolist()], votes=self.votes.of_items(chosen))

    def labelled(self) -> Labelling:
        """The items that somebody labelled."""
        return self.subset(np.bincount(self.votes.item, minlength=len(self)) > 0)
