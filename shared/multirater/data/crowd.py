"""Simulated annotators of class labels, among them the four of Tanno's talk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .cases import Annotation, Case
from .label_set import LabelSet

DIGITS = 10
CROWD = 5
TRUSTED = "trusted"


def _turning(changes: dict[int, int]) -> np.ndarray:
    return np.eye(DIGITS)[[changes.get(digit, digit) for digit in range(DIGITS)]]


def _talk() -> dict[str, np.ndarray]:
    same = np.eye(DIGITS)
    return {
        "alice": 0.7 * same + 0.3 * (1 - same) / (DIGITS - 1),
        "andy": (same + 2 * _turning({1: 7, 2: 3, 3: 2, 6: 9, 7: 9, 9: 8})) / 3,
        "carl": same / 2 + (np.roll(same, 1, axis=1) + np.roll(same, -1, axis=1)) / 4,
        "frank": _turning({0: 5, 5: 0} | {digit: 10 - digit for digit in (1, 2, 3, 4, 6, 7, 8, 9)}),
    }


def corrupted(pixels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """8-bit pixels, of which a share is replaced by random values."""
    return np.where(rng.random(pixels.shape) < share, rng.integers(0, 256, pixels.shape, np.uint8), pixels)


@dataclass(frozen=True)
class Crowd:
    """Annotators who label digits by fixed confusion matrices.

    Attributes:
        annotators: ``talk``; five ``flippers``, who are right with the chance ``skill`` and otherwise say the next
            digit; or five ``hammer_spammers``, who know the digit with that chance and otherwise guess.
        labels: ``all`` annotators label each image, or ``one`` at random.
        images: use only the first so many.
        trusted: one more annotator labels so many images rightly.
        noise: each image is `corrupted` by one of these shares.
    """

    annotators: str = "talk"
    skill: float = 0.7
    labels: str = "all"
    images: int | None = None
    trusted: int = 0
    noise: Sequence[float] = ()
    seed: int = 0

    def matrices(self) -> dict[str, np.ndarray]:
        """Each annotator's ``(true, said)`` matrix."""
        same = np.eye(DIGITS)
        errors = {"flippers": np.roll(same, 1, axis=1), "hammer_spammers": np.full_like(same, 1 / DIGITS)}
        if self.annotators not in ("talk", *errors) or self.labels not in ("all", "one") or not 0 <= self.skill <= 1:
            raise InputError(
                f"The crowd has annotators {self.annotators!r}, labels {self.labels!r} and skill {self.skill!r}. "
                "Choose talk, flippers or hammer_spammers; all or one; and a skill from 0 to 1."
            )
        if self.annotators == "talk":
            return _talk()
        matrix = self.skill * same + (1 - self.skill) * errors[self.annotators]
        return {f"annotator{number}": matrix for number in range(1, CROWD + 1)}

    def label(self, digits: Sequence[Case]) -> LabelSet:
        """The annotators' votes. The items come back without their truth."""
        rng, matrices, digits = np.random.default_rng(self.seed), self.matrices(), digits[: self.images]
        truth = np.array([int(str(digit.truth)) for digit in digits])
        said = np.array(
            [(own.cumsum(axis=1)[truth, :-1] <= rng.random((len(truth), 1))).sum(axis=1) for own in matrices.values()]
        )
        asked = np.ones(said.shape, bool)
        if self.labels == "one":
            asked = np.arange(len(said))[:, None] == rng.integers(len(said), size=len(truth))
        if self.trusted:
            said, asked = np.vstack([said, truth]), np.vstack([asked, np.arange(len(truth)) < self.trusted])
        raters, classes = [*matrices, TRUSTED][: len(said)], list(map(str, range(DIGITS)))
        options = np.array([[Annotation(rater, label=name) for name in classes] for rater in raters])
        given = options[np.arange(len(raters)), said.T]
        cases = []
        for digit, opinions, was_asked in zip(digits, given, asked.T, strict=True):
            pixels = corrupted(np.asarray(digit.array), rng.choice(self.noise), rng) if self.noise else digit.array
            cases.append(Case(digit.name, digit.images, tuple(opinions[was_asked]), split=digit.split, array=pixels))
        return LabelSet(cases, raters, classes)
