"""A data set of masks, read and checked. Audit, fusion, training, evaluation and scoring all start from this."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..errors import InputError, listed, raise_faults
from ..io.formats import format_of, read_image
from ..io.image import Image
from ..io.names import natural_key, squeezed_name
from ..system.workers import attempts
from .backgrounds import resolve_backgrounds
from .cases import Case
from .channels import match_channels, usual_channel_names
from .checks import image_faults, link_patients, listing_faults, listing_notes, lone_structures, mask_notes
from .fingerprints import CaseFingerprint, find_spatial_dims, fingerprint_case
from .layouts.nnunet import named_structures
from .masks import LabelMap
from .observers import split_observers
from .settings import DataSettings, Structures
from .slice_gaps import interpolate_slices
from .structures import annotates, find_structures, label_values, stray_values, structure_names, values_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskSet:
    """Labelled cases without whatever is wrong with them, and what that was.

    Attributes:
        faults: by case name, or under None if they concern the whole data set.
        notes: what is allowed, and may still be a mistake.
    """

    cases: list[CaseFingerprint]
    structures: Structures
    anonymous: bool
    channel_names: Sequence[str] | None
    faults: list[tuple[str | None, InputError]]
    notes: list[str]

    def read_image(self, case: CaseFingerprint) -> Image:
        """A case's image with its voxels and headers; the blank grid if it is masks alone."""
        if not case.case.images:
            return case.image
        return read_image(match_channels(case.case.images, self.channel_names), case.image.spatial_dims)

    def checked(self, names: Sequence[str] | None = None) -> MaskSet:
        """Log the notes, and raise the faults of the whole data set and of the named cases (by default, all)."""
        needed = None if names is None else {None, *names}
        for note in self.notes:
            logger.warning("%s", note)
        for name, fault in self.faults:
            if needed and name not in needed:
                logger.warning("%s", fault)
        raise_faults(fault for name, fault in self.faults if not needed or name in needed)
        return self


def _prepared(cases: list[CaseFingerprint], settings: DataSettings) -> list[CaseFingerprint]:
    """With backgrounds resolved, and the settings for empty segments and skipped slices applied."""
    prepared = []
    for case, labels in zip(cases, resolve_backgrounds([c.labels for c in cases], settings.background), strict=True):
        if settings.skip_empty_segments:
            labels = [label for label in labels if label.values or label.fault or not label.structure]
        if settings.interpolate_slices:
            labels = list(map(interpolate_slices, labels))
        prepared.append(replace(case, labels=tuple(labels)))
    return prepared


def _go_by_value(labels: Sequence[LabelMap], structures: Structures) -> bool:
    """Whether segments that have none of the structures' names can be read as the label maps that they also are."""
    segments = [label for label in labels if label.is_segment and label.values]
    numbering = {(squeezed_name(str(label.structure)), label.values) for label in segments}
    return (
        len(dict(numbering)) == len({values for _, values in numbering}) == len(numbering) > 0
        and (len(numbering) == 1 or all(map(label_values, structures.values())))
        and not any(label.structure and annotates(label, name, structures) for label in labels for name in structures)
        and not any(label.annotation.mask and format_of(label.annotation.mask) == "dicom" for label in segments)
    )


def _without_name(label: LabelMap) -> LabelMap:
    if not label.is_segment:
        return label
    return replace(label, annotation=replace(label.annotation, structure=None), is_segment=False)


def _mask_faults(labels: Sequence[LabelMap], structures: Structures) -> dict[LabelMap, InputError]:
    """A mask that shows none of the structures cannot be at fault."""
    faults = {}
    for label in labels:
        for name in (name for name in structures if annotates(label, name, structures)):
            try:
                if label.fault:
                    raise label.fault
                values_of(label, name, structures)
            except InputError as error:
                faults[label] = error
    return faults


def _undrawn(labels: Sequence[LabelMap], structures: Structures) -> list[str]:
    """A sentence on each structure that no mask shows."""
    values = sorted(set().union(*(label.values for label in labels if not label.structure)))
    present = listed([*structure_names(labels), *(f"the value {value}" for value in values)], 20)
    return [
        f"No mask shows the structure {name}; they have {present}."
        for name in structures
        if not any(values_of(label, name, structures) for label in labels)
    ]


def _check_reference(reference: str | None, cases: Sequence[Case]) -> None:
    raters = sorted({annotation.rater for case in cases for annotation in case.annotations}, key=natural_key)
    if reference not in (None, *raters):
        raise InputError(f"--reference {reference} is no rater of this data. Choose one of {listed(raters, 30)}.")


def read_mask_set(
    listing: Sequence[Case],
    settings: DataSettings,
    spatial_dims: int | None = None,
    channel_names: Sequence[str] | None = None,
    known: Structures | None = None,
) -> MaskSet:
    """Read every labelled case, going on past whatever is wrong.

    Args:
        spatial_dims, channel_names: those of a bundle; by default, the data's own.
        known: a bundle's structures. Unlike those of ``settings``, some may be in no mask.
    """
    if not (labelled := [case for case in listing if case.annotations]):
        unread = next((f" {path} cannot be read as one." for case in listing for path in case.skipped), "")
        unread += "".join(f" {note}" for case in listing[:1] for note in case.notes[:1])
        raise InputError(
            f"None of the {len(listing)} case(s) in {listing[0].path.parent} has a mask.{unread} Put "
            "<case>/<rater>.nii.gz beside <case>/image.nii.gz or, for a manifest, give the CSV file itself."
        )
    names = channel_names or usual_channel_names(labelled)
    read = partial(fingerprint_case, spatial_dims=spatial_dims or find_spatial_dims(labelled), channel_names=names)
    faults: list[tuple[str | None, InputError]] = [(None, fault) for fault in listing_faults(listing)]
    cases = []
    for case, outcome in zip(labelled, attempts(read, labelled, "Reading"), strict=True):
        if isinstance(outcome, InputError):
            faults.append((case.name, outcome))
        else:
            faults += [(case.name, fault) for fault in outcome.faults]
            cases.append(outcome)
    patients, leaks = link_patients([c.case for c in cases], [(c.image_hash, c.patient_id) for c in cases])
    faults += [*((None, fault) for fault in leaks), *image_faults(cases, settings.assume_hounsfield)]
    cases = _prepared([replace(case, case=patient) for case, patient in zip(cases, patients, strict=True)], settings)

    asked = settings.structures or known or named_structures(listing)
    notes = list(listing_notes(listing))
    cases, observer_notes = split_observers(cases, asked)
    notes += observer_notes
    as_read = {case.case.name: case.case for case in cases}
    _check_reference(settings.reference, [as_read.get(case.name, case) for case in labelled])
    labels = [label for case in cases for label in case.labels]
    if asked and _go_by_value(labels, asked):
        segments = listed(structure_names(labels))
        notes.append(f"No segment is called {listed(asked)}, so {segments} count by label value.")
        cases = [replace(case, labels=tuple(map(_without_name, case.labels))) for case in cases]
        labels = [label for case in cases for label in case.labels]
    wrong = {} if asked else dict(stray_values([label for label in labels if not label.fault]))
    structures = asked or find_structures([m for m in labels if m not in wrong and (m.structure or not m.fault)])
    wrong |= _mask_faults([label for label in labels if label not in wrong], structures)
    faults += [(case.case.name, wrong[label]) for case in cases for label in case.labels if label in wrong]
    cases = [replace(case, labels=tuple(label for label in case.labels if label not in wrong)) for case in cases]
    undrawn = [] if known or faults else _undrawn(labels, structures)
    if settings.structures:
        faults += [(None, InputError(f"{text} Check --structures.")) for text in undrawn]
    elif not known:
        lone = list(lone_structures(cases, structures))
        faults += [(None, finding) for finding in lone if isinstance(finding, InputError)]
        notes += undrawn + [finding for finding in lone if isinstance(finding, str)]
    notes += mask_notes(cases, structures)
    anonymous = settings.raters == "anonymous" if settings.raters else labelled[0].anonymous
    return MaskSet(cases, structures, anonymous, names, faults, notes)
