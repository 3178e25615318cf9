"""MONAI's lists of dictionaries with an ``image`` and a ``label``, in a JSON file or in a config."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, refusing
from ...io.formats import image_stem
from ...io.names import squeezed_name
from ...io.tables import locate, read_text
from ..cases import Annotation, Case
from ..channels import IMAGE, by_channel
from ..splits import split_named
from .case_columns import PATIENT
from .label_studies import value_names


def _case(listing: Path, entry: Any, split: str | None, masks_alone: bool) -> Case:
    entry = entry if isinstance(entry, Mapping) else {"image": entry}
    files = [] if masks_alone else entry["image"]
    files = files if isinstance(files, list | tuple) else [files]
    images = [locate(listing, str(file)) for file in files]
    labels = entry.get("label") or {}
    if isinstance(labels, str | Path):
        labels = {entry.get("rater", "rater1"): labels}
    elif isinstance(labels, list | tuple):
        labels = {f"rater{number}": label for number, label in enumerate(labels, start=1)}
    masks = {str(rater): locate(listing, str(label)) for rater, label in labels.items() if label}
    first = [*images, *masks.values()][0]
    *folders, file = (
        first.relative_to(listing.parent).parts if first.is_relative_to(listing.parent) else first.parts[-2:]
    )
    stem = image_stem(file)
    in_case_folder = IMAGE.fullmatch(stem) if images else stem in masks
    name = str(entry.get("case", "/".join(folders if in_case_folder and folders else [*folders, stem])))
    patient = next((str(value) for key, value in entry.items() if squeezed_name(key) in PATIENT), "")
    annotations = tuple(Annotation(rater, mask, value_names=value_names(mask)) for rater, mask in masks.items())
    return Case(name, by_channel(images) if images else {}, annotations, patient, split)


def from_lists(sections: Mapping[str | None, Any], listing: Path, source: str, masks_alone: bool = False) -> list[Case]:
    """The cases in lists by split. A ``label`` is a path, a list of paths, or a path per rater.

    Args:
        listing: paths count from its folder.
        masks_alone: the entries have no ``image``.
    """
    cases: dict[tuple[str, tuple[Path, ...], str | None], Case] = {}
    with refusing(f"{source} has a faulty entry", 'Write each as {"image": …, "label": …}.'):
        for split, entries in sections.items():
            for entry in entries:
                case = _case(listing, entry, split, masks_alone)
                key = case.name, tuple(case.images.values()), split
                earlier = cases[key].annotations if key in cases else ()
                cases[key] = replace(case, annotations=earlier + case.annotations)
    return list(cases.values())


def read(path: Path) -> list[Case]:
    """A file with lists under ``training``, ``validation`` and ``test``."""
    text = read_text(path)
    sections: dict[str | None, list[Any]] = {}
    with refusing(f"{path} is no datalist", 'Write it as {"training": [{"image": …}]}.'):
        for name, entries in json.loads(text).items():
            has_cases = isinstance(entries, list) and any(isinstance(e, dict) and "image" in e for e in entries)
            if has_cases and not split_named(name):
                raise InputError(f"{path} has cases under {name!r}. Call that list training, validation or test.")
            if isinstance(entries, list) and split_named(name):
                sections.setdefault(split_named(name), []).extend(entries)
    masks_alone = all(isinstance(e, dict) and "image" not in e for entries in sections.values() for e in entries)
    return from_lists(sections, path, str(path), masks_alone)
