"""A data set of class labels, and its checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import InputError, listed
from ..io.formats import read_file
from ..system.workers import each_result
from .cases import Case
from .checks import link_patients, listing_faults, listing_notes
from .fingerprints import identify
from .votes import Votes


def _identity(case: Case) -> tuple[str, str | None]:
    """Feature vectors may repeat by chance, and a table may name files that are not at hand: neither has one."""
    if case.array is None:
        with suppress(InputError):
            return identify(read_file(case.path, None))
    return "", None


@dataclass(frozen=True, eq=False)
class LabelSet:
    """Cases with class labels, and the names that the numbers of their `votes` stand for.

    Attributes:
        ordered: the classes are grades from the lowest to the highest.
        features: the table's columns that the cases' arrays come from.
        image_keys: by case, the fingerprint of the image that its array was computed from.
    """

    cases: Sequence[Case]
    raters: Sequence[str]
    classes: Sequence[str]
    ordered: bool = False
    features: Sequence[str] = ()
    image_keys: Mapping[str, str] | None = None

    def __len__(self) -> int:
        return len(self.cases)

    @cached_property
    def votes(self) -> Votes:
        """The labels as numbers, with an item per case."""
        return replace(Votes.from_cases(self.cases, self.raters, self.classes), ordered=self.ordered)

    def subset(self, cases: Iterable[Case]) -> LabelSet:
        """Other cases, with the same raters and classes."""
        return replace(self, cases=list(cases))

    def with_reference(self, reference: str | None) -> LabelSet:
        """The other raters, with this one's labels as the only truth. Where two of those differ, there is none."""
        if reference is None:
            return self
        if reference not in self.raters:
            raise InputError(f"--reference {reference} is no rater. Choose among {listed(self.raters, 20)}.")
        cases = []
        for case in self.cases:
            truths = {each.label for each in case.annotations if each.rater == reference}
            others = tuple(each for each in case.annotations if each.rater != reference)
            cases.append(replace(case, annotations=others, truth=truths.pop() if len(truths) == 1 else None))
        return replace(self, cases=cases, raters=[rater for rater in self.raters if rater != reference])

    def labelled(self) -> LabelSet:
        """The cases that somebody labelled, of which there must be some."""
        if not (cases := [case for case in self.cases if case.annotations]):
            raise InputError("The table has no label at all. Fill in the raters' labels.")
        return self if len(cases) == len(self) else self.subset(cases)

    def checked(self, will_split: bool = False) -> tuple[LabelSet, list[InputError]]:
        """The same cases with copies and DICOM patients linked, and the faults.

        Images are read only where that can matter: if there are several splits, or if ``will_split``.
        """
        faults = list(listing_faults(self.cases))
        files = [case for case in self.cases if case.array is None]
        spellings: dict[object, Case] = {}
        for case in files:
            if (other := spellings.setdefault(case.path, case)) is not case:
                faults.append(InputError(f"The image {other.name!a} is also spelt {case.name!a}. Use one spelling."))
        if not files or not (will_split or len({case.split for case in self.cases}) > 1):
            return self, faults
        cases, leaks = link_patients(self.cases, list(each_result(_identity, self.cases, "Checking")))
        return self.subset(cases), faults + leaks

    def notes(self) -> Iterator[str]:
        """What is allowed, and may still be a mistake."""
        votes = self.votes
        names = np.array([case.name for case in self.cases], object)
        twice = np.diff(votes.item * votes.raters + votes.rater) == 0
        absent = np.array([case.array is None and not case.path.exists() for case in self.cases])
        once = votes.counts.sum(axis=0) == 1
        oddities = {
            "Labelled twice by one rater, and both count": names[np.unique(votes.item[1:][twice])],
            "No such file": names[absent] if not absent.all() else names[:0],
            "Raters with no labels": np.array(self.raters, object)[votes.per_rater == 0],
            "Classes given only once, perhaps by mistake": np.array(self.classes, object)[once],
        }
        yield from listing_notes(self.cases)
        yield from (f"{what} ({len(which)}): {listed(which)}" for what, which in oddities.items() if len(which))
