"""Which raters a prediction holds. Of a crowd, a few stand for the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import InputError, listed
from .prediction import Sampling

MOST_PREDICTED = 24
REPRESENTATIVES = 8


def style_map(members: Sequence[Any]) -> np.ndarray:
    """``(raters, 2)``: each rater's place along the two directions in which their embeddings differ most."""
    styles = torch.hstack([member.styles().cpu() for member in members])
    left, lengths, _ = torch.linalg.svd(styles - styles.mean(dim=0), full_matrices=False)  # NumPy's threads linger
    places = np.pad((left * lengths).numpy(), [(0, 0), (0, 1)])[:, :2]
    return places * np.where(places[np.abs(places).argmax(axis=0), [0, 1]] < 0, -1, 1)


def _representatives(members: Sequence[Any]) -> list[int]:
    """The middle rater of each of some equal groups, in order of style."""
    order = style_map(members)[:, 0].argsort(kind="stable")
    return [int(group[len(group) // 2]) for group in np.array_split(order, REPRESENTATIVES)]


def check_raters(asked: Sequence[str], names: Sequence[str]) -> None:
    """Refuse a name that is not among a bundle's named raters."""
    if unknown := [name for name in asked if name not in names]:
        choices = f"Choose from {listed(names, 50)}." if names else "Its raters are anonymous: leave it out."
        raise InputError(f"The bundle has no rater called {unknown[0]}. {choices}")


def choose_raters(members: list[Any], names: Sequence[str], asked: Sequence[str]) -> tuple[list[Any], Sampling | None]:
    """The members as they predict, and the hypotheses' raters and weights if they are named.

    A rater who is predicted only because they were asked for has the weight 0.
    """
    first = members[0]
    check_raters(asked, names if first.named else ())
    if not first.named:
        return members, None
    voting = chosen = list(range(len(names)))
    if len(names) > MOST_PREDICTED and first.has_embeddings:
        voting = _representatives(members)
        chosen = sorted({*voting, *map(names.index, asked)})
        members = [member.for_raters(chosen) for member in members]
    weights = np.append(np.isin(chosen, voting) / len(voting), [0.0] if first.has_truth else [])
    return members, Sampling(weights, 1, 1, [names[index] for index in chosen], first.has_truth)
