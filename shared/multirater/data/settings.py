"""The settings that say how to read a data set. Every command that reads one takes them all."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from ..errors import InputError

Structures = Mapping[str, Sequence[int | str]]
"""By structure, its label values and the other names that count as it. With no values, its masks are binary."""


def _literal(value: Any) -> Any:
    with suppress(ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(value) if isinstance(value, str) and value[:1] in ("[", "{") else value
    return value


def _structures(value: Any) -> Structures:
    value = _literal(value)
    if isinstance(value, Mapping) and value:
        members = {str(name): item if isinstance(item, list | tuple) else [item] for name, item in value.items()}
        if all(isinstance(item, str) or (type(item) is int and item > 0) for each in members.values() for item in each):
            return {name: tuple(each) for name, each in members.items()}
    raise InputError(
        f"--structures is {value!r}. Give positive label values or names by structure, such as "
        "\"{'liver': [1, 2], 'tumour': [2]}\" or \"{'GTV': ['GTV', 'GTVp']}\"."
    )


def texts(value: Any) -> tuple[str, ...]:
    """A list of names, given as one or with commas between them."""
    value = _literal(value)
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(str(item).strip() for item in items)


@dataclass(frozen=True)
class DataSettings:
    """How to read a data set. None leaves the choice to the data, and an ambiguous one is then refused.

    Attributes:
        raters: ``named`` if a rater's name is one person in every case, else ``anonymous``.
        background: ``black`` or ``white``, of PNG and TIFF masks.
        interpolate_slices: fill the gaps of a structure that was contoured on every second or third slice.
        skip_empty_segments: an empty named mask is no vote, rather than a vote for "nothing here".
        assume_hounsfield: do not check that CT values are Hounsfield units.
        no_label: the marks in a table that stand for no label, beside an empty cell and NA among numbers.
        rater_columns: the columns of a wide table that are raters.
        feature_columns: the columns of a table that hold its items' features.
        order: a table's classes as grades, from the lowest to the highest.
        layout: the only layout that a folder is read in.
        reference: the rater who is the gold standard.
    """

    structures: Structures | None = None
    raters: str | None = None
    background: str | None = None
    interpolate_slices: bool = False
    skip_empty_segments: bool = False
    assume_hounsfield: bool = False
    no_label: Sequence[str] | None = None
    rater_columns: Sequence[str] | None = None
    feature_columns: Sequence[str] | None = None
    order: Sequence[str] | None = None
    layout: str | None = None
    reference: str | None = None

    def __post_init__(self) -> None:
        for name, choices in {"raters": ("named", "anonymous"), "background": ("black", "white")}.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"--{name} is {getattr(self, name)!r}. Choose {' or '.join(choices)}.")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> DataSettings:
        """From those of some settings that are about the data, as typed on a command line or in a config."""
        readers: dict[str, Any] = {"structures": _structures, "reference": str}
        readers |= dict.fromkeys(["no_label", "rater_columns", "feature_columns", "order"], texts)
        given = {field.name: values[field.name] for field in fields(cls) if values.get(field.name) is not None}
        return cls(**{name: readers[name](value) if name in readers else value for name, value in given.items()})
