"""The one set of data checks. Audit lists what they find; every other command stops on a fault and logs the notes."""

import difflib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..errors import InputError, listed
from ..io.boxes import Box, sizes
from ..io.names import plain_name, squeezed_name
from .cases import Case
from .channels import usual_channel_count
from .fingerprints import CaseFingerprint
from .settings import Structures
from .slice_gaps import gap_axis
from .splits import PATIENT, linked, split_faults, split_of
from .structures import annotates, raters_of

SAME_PLACE = 0.3  # the intersection over union of two masks' boxes


def spelling_faults(kind: str, names: Iterable[str]) -> Iterator[InputError]:
    """Names that only look alike, which would silently count as two."""
    spellings: dict[str, str] = {}
    for name in sorted(set(names)):
        if (other := spellings.setdefault(plain_name(name).rstrip(".,;") or name, name)) != name:
            yield InputError(f"The {kind} {other!a} is also spelt {name!a}. Use one spelling.")


def _unknown_folders(cases: Sequence[Case]) -> Iterator[InputError]:
    """A folder beside ``train`` may be a test set under a name that is not known."""
    paths = [(case, case.name.split("/")) for case in cases if case.annotations and case.annotations[0].mask]
    parents = {
        tuple(parts[:depth])
        for case, parts in paths
        for depth in range(len(parts) - 1)
        if case.split == "train" and split_of([parts[depth]]) == "train"
    }
    unknown = {
        "/".join(parts[: len(parent) + 1])
        for case, parts in paths
        for parent in parents
        if case.split is None and tuple(parts[: len(parent)]) == parent
    }
    for folder in sorted(unknown):
        yield InputError(
            f"The folder {folder} is beside the training folder, and its name is no split's. "
            "Rename it val or test, or move it into the training folder."
        )


def _called_patients(cases: Sequence[Case]) -> Iterator[tuple[str, Case]]:
    """Cases such as ``train/patient01`` whose patient is not stated, each with its name less the split."""
    for case in (case for case in cases if case.patient == case.name):
        *folders, last = case.name.split("/")
        if PATIENT.fullmatch(last):
            yield "/".join([*(folder for folder in folders if not split_of([folder])), last.lower()]), case


def listing_faults(cases: Sequence[Case]) -> Iterator[InputError]:
    """What is wrong before any file is read: repeated names and masks, and patients in two splits."""
    annotations = {annotation for case in cases for annotation in case.annotations}
    yield from spelling_faults("rater", (annotation.rater for annotation in annotations))
    yield from spelling_faults("label", filter(None, {a.label for a in annotations} | {case.truth for case in cases}))
    yield from spelling_faults("patient", (case.patient for case in cases if case.patient != case.name))
    yield from split_faults("Patient {}", ((case.patient, case) for case in cases), "Keep each patient in one.")
    advice = "Keep each patient in one or, if these are two people, rename one."
    yield from split_faults("Patient {}", _called_patients(cases), advice)
    yield from _unknown_folders(cases)
    named: dict[str, Case] = {}
    for case in cases:
        if (other := named.setdefault(case.name, case)) is not case:
            yield InputError(f"Case {case.name} has two images, {other.path} and {case.path}. Rename one.")
        masks: dict[tuple[str, str], object] = {}
        for annotation in (annotation for annotation in case.annotations if annotation.mask):
            key = annotation.rater, squeezed_name(annotation.structure or "")
            if key in masks:
                yield InputError(
                    f"Case {case.name} has two masks by rater {annotation.rater}, {masks[key]} and {annotation.mask}. "
                    "Keep one, or give them different raters."
                )
            masks[key] = annotation.mask


def listing_notes(cases: Sequence[Case]) -> Iterator[str]:
    """Cases with no annotation, and files that look like a rater's but are not read."""
    if unlabelled := [case.name for case in cases if not case.annotations and case.truth is None]:
        yield f"{len(unlabelled)} case(s) have no annotation, and are left out: {listed(unlabelled)}."
    yield from (note for case in cases for note in case.notes)
    by_name = defaultdict(list)
    for case in cases:
        for path in case.skipped:
            by_name[path.name].append(case.name)
    for name, where in by_name.items():
        yield f"{name} cannot be read as a rater's mask, and casts no vote in {listed(where, 3)}."


def link_patients(
    cases: Sequence[Case], identities: Sequence[tuple[str, str | None]]
) -> tuple[list[Case], list[InputError]]:
    """Cases that share an image or a DICOM patient as one patient, and the faults of those in two splits.

    Args:
        identities: each case's image hash and DICOM patient. A patient that the data set states overrides DICOM's.
    """
    hashes = [image_hash for image_hash, _ in identities]
    stated = [case.patient != case.name for case in cases]
    ids = [None if is_stated else patient for is_stated, (_, patient) in zip(stated, identities, strict=True)]
    advice = "Keep each patient in one, or name the patients in patient.txt or a column called patient."
    faults = [
        *split_faults("One image", ((k, c) for k, c in zip(hashes, cases, strict=True) if k), "Remove one copy."),
        *split_faults("DICOM patient {}", ((k, c) for k, c in zip(ids, cases, strict=True) if k), advice),
    ]
    return linked(cases, hashes, ids), faults


def image_faults(cases: Sequence[CaseFingerprint], assume_hounsfield: bool) -> Iterator[tuple[str, InputError]]:
    """By case name: other channels than the rest have, and a CT among CTs that is not in Hounsfield units."""
    cases = [case for case in cases if case.case.images]
    counts = [len(case.channels) for case in cases]
    usual = usual_channel_count(counts or [1])
    cts = Counter(k for case in cases for k, channel in enumerate(case.channels) if channel.is_ct)
    for case, count in zip(cases, counts, strict=True):
        name = case.case.name
        if count != usual and (count, usual) != (1, 3):
            yield name, InputError(f"Case {name} has {count} channel(s), and the others {usual}. Give it the same.")
        for index, channel in enumerate(case.channels):
            if channel.not_hounsfield and 2 * cts[index] >= len(cases) and not assume_hounsfield:
                yield name, channel.not_hounsfield


def _overlap(first: Box, second: Box) -> float:
    shared = math.prod(max(min(a.stop, b.stop) - max(a.start, b.start), 0) for a, b in zip(first, second, strict=True))
    return shared / max(math.prod(sizes(first)) + math.prod(sizes(second)) - shared, 1)


def lone_structures(cases: Sequence[CaseFingerprint], structures: Structures) -> Iterator[InputError | str]:
    """Structures that only one of several raters has. It is a fault if the others drew the same under another name."""
    labels = [label for case in cases for label in case.labels]
    if len(raters_of(labels, structures)) < 2:
        return
    for name in structures:
        if len(raters := raters_of(labels, structures, name)) != 1:
            continue
        overlaps: dict[str, float] = defaultdict(float)  # with what others have in a case, and this rater has not
        for case in cases:
            for label in (label for label in case.labels if annotates(label, name, structures)):
                for other in structures:
                    peers = [peer for peer in case.labels if annotates(peer, other, structures)]
                    if peers and all(peer.rater != label.rater for peer in peers):
                        overlaps[other] = max(overlaps[other], *(_overlap(label.box, peer.box) for peer in peers))
        alike = difflib.get_close_matches(name, overlaps)
        ranked = [*alike, *sorted(overlaps, key=lambda other: -overlaps[other])]
        coinciding = [other for other in ranked if overlaps[other] >= SAME_PLACE]
        match = next(iter(coinciding + alike), None)
        text = f"Only rater {raters[0]} has a structure called {name}"
        advice = f'If they are one, pass --structures "{ {match: [match, name]} }"; if not, list both there.'
        if coinciding:
            yield InputError(f"{text}, in the place where others have {match}. {advice}")
        else:
            yield f"{text}, and others have {match}. {advice}" if match else f"{text}, so it is compared with nobody's."


def mask_notes(cases: Sequence[CaseFingerprint], structures: Structures) -> Iterator[str]:
    """By rater: structures contoured on every other slice, and segments left empty where others drew them."""
    gapped, empty = defaultdict(list), defaultdict(list)
    for case in cases:
        drawn = {squeezed_name(label.structure or "") for label in case.labels if label.values}
        for label in (m for m in case.labels if any(annotates(m, name, structures) for name in structures)):
            where = f"{case.case.name} ({label.structure})" if label.structure else case.case.name
            if gap_axis(label) is not None:
                gapped[label.rater].append(where)
            if label.is_segment and not label.values and squeezed_name(str(label.structure)) in drawn:
                empty[label.rater].append(where)
    for rater, places in gapped.items():
        yield f"Rater {rater} skipped slices in {listed(places)}. Pass --interpolate_slices True to fill them."
    for rater, places in empty.items():
        yield (
            f"Rater {rater} left a segment empty that others drew, which votes for nothing there, in {listed(places)}. "
            "Pass --skip_empty_segments True if it was only left undrawn."
        )


def missing_masks(cases: Sequence[CaseFingerprint], structures: Structures) -> Iterator[str]:
    """The masks that named raters lack."""
    for name in structures:
        drawn = [raters_of(case.labels, structures, name) for case in cases]
        everyone = raters_of((label for case in cases for label in case.labels), structures, name)
        unread = [{a.rater for a in case.case.annotations} - {m.rater for m in case.labels} for case in cases]
        for rater in everyone:
            lacking = [c.case.name for c, d, u in zip(cases, drawn, unread, strict=True) if rater not in {*d, *u}]
            if lacking:
                where = f"{len(lacking)} case(s): {listed(lacking)}"
                yield f"Rater {rater} has no mask of {name}, and so no vote, in {where}."
