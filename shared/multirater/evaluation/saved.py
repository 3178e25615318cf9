"""Reading what any tool saved as its prediction for a case, as what it is."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

from ..data.backgrounds import resolve_backgrounds
from ..data.cases import Annotation
from ..data.mask_set import MaskSet
from ..data.masks import MAX_STRUCTURES, LabelMap, from_colour_labels, read_mask
from ..data.settings import DataSettings, Structures
from ..data.structures import WHITE, annotates, is_inside, label_values, structure_masks
from ..errors import InputError, attempt, listed, reading
from ..io.colour_masks import DARK, border_of
from ..io.formats import format_of, image_stem, read_file, segment_reader
from ..io.geometry import on_grid_of
from ..io.image import Image
from ..io.names import squeezed_name
from ..metrics.arrays import as_probabilities
from ..system.files import file_name
from .estimates import Estimate, weighted_vote

logger = logging.getLogger(__name__)

PROBABILITY = "probability.nii.gz"
SUMMARY = "summary.json"
TRUTH = "truth.nii.gz"
MOST_LABELS = 8  # that no rater used; a PNG or TIFF image with more grey levels shows probabilities
BACKGROUND_PROBES = 5  # predictions that decide which channel is the background
CLEAR = 0.9  # of the voxels that should be background

Estimates = Callable[[str], Estimate]
"""From a structure's name to its estimate, which is made only then."""


def saved_structures(place: Path) -> Structures | None:
    """The structures of the bundle whose inference wrote a case's folder."""
    paths = sorted([*place.glob(SUMMARY), *place.glob(f"*/{SUMMARY}")])
    with reading(place):
        summaries = [json.loads(path.read_bytes()) for path in paths]
        return {each["structure"]: tuple(each["values"]) for each in summaries if "structure" in each} or None


def _with_maps_along(axis: int, stored: Image, image: Image) -> np.ndarray:
    array = np.moveaxis(stored.voxels, 0, -1).squeeze()
    maps = np.moveaxis(array, axis, 0) if array.ndim > image.spatial_dims else array[None]
    voxels = maps.reshape(maps.shape + (1,) * (4 - maps.ndim))
    return on_grid_of(image, replace(stored, voxels=voxels, shape=maps.shape[1:]))


def _maps(path: Path, image: Image, is_mask: bool = True) -> np.ndarray:
    """``(count, *shape)`` from a file with any number of maps along its last axis or, failing that, its first."""
    maps = attempt(lambda file: on_grid_of(image, read_file(file, image.spatial_dims, is_mask)), path)
    if not isinstance(maps, np.ndarray):
        stored = read_file(path, None, is_mask)
        tries = (attempt(partial(_with_maps_along, stored=stored, image=image), axis) for axis in (-1, 0))
        maps = next((result for result in tries if isinstance(result, np.ndarray)), maps)
    if not isinstance(maps, np.ndarray):
        raise maps
    return maps.reshape(len(maps), *image.shape)


def _map(path: Path, image: Image) -> np.ndarray:
    return _maps(path, image)[0]


def _from_our_folder(folder: Path, image: Image, samples: int) -> Estimate:
    """The output of fusion, or that of inference as the evaluation would have had it."""
    probability = as_probabilities(_map(folder / PROBABILITY, image), str(folder / PROBABILITY))
    paths = {name: folder / f"{name}.nii.gz" for name in ("disagreement", "epistemic")}
    maps = {name: partial(_map, path, image) for name, path in paths.items() if path.exists()}
    if not (folder / SUMMARY).exists():
        return replace(Estimate.from_probability(probability, samples), maps=maps)
    if not (folder / "sample_bits.npz").exists():
        raise InputError(f"{folder} lacks sample_bits.npz. Run the inference again to write it.")
    with reading(folder):
        summary = json.loads((folder / SUMMARY).read_bytes())
        packed = np.load(folder / "sample_bits.npz")["bits"]
    masks = {name: partial(_map, folder / file_name(f"{name}.nii.gz"), image) for name in summary["hypotheses"]}
    estimate = Estimate(
        probability,
        weighted_vote(summary["weights"], (read() for read in masks.values())),
        summary["samples"],
        packed,
        maps,
        rater_masks={name.removeprefix("rater_"): read for name, read in masks.items() if name.startswith("rater_")},
        postprocessed=_map(folder / "consensus.nii.gz", image) > 0,
        assessment=summary,
        truth=_map(folder / TRUTH, image) > 0 if (folder / TRUTH).exists() else None,
    )
    if packed.shape[1] != len(estimate.varied):
        raise InputError(f"{folder} has sample_bits.npz and {PROBABILITY} of different runs. Run the inference again.")
    return estimate


def _whole_values(maps: np.ndarray) -> set[int] | None:
    """The non-zero values, or None if some are fractions. A stored slope may have moved them a little."""
    values: set[int] = set()
    for part in np.nditer(maps, ["external_loop", "buffered"], buffersize=2**16):
        stored = np.asarray(part)
        changes = np.unique(np.append(stored[1:][stored[1:] != stored[:-1]], stored[0])).astype(float)
        if not (np.isfinite(changes).all() and np.abs(changes - changes.round()).max() < 1e-3):
            return None
        values.update(map(int, changes.round()))
    return values - {0}


def _is_softmax(maps: np.ndarray, structures: int) -> bool:
    """Whether channels share out each voxel. With one more than the structures, a sigmoid's rough sum will do."""
    if len(maps) == 1:
        return False
    error = np.abs(maps.sum(axis=0, dtype=np.float32) / max(float(maps.max()), 1) - 1)
    return bool(error.max() < 0.02 or (len(maps) == structures + 1 and error.mean() < 0.1))


def _is_8_bit_softmax(maps: np.ndarray) -> bool:
    return len(maps) > 1 and bool(np.abs(maps.sum(axis=0, dtype=np.float32) - 255).max() <= len(maps))


def _is_exclusive(maps: np.ndarray) -> bool:
    return bool(maps.sum(axis=0, dtype=np.float32).max() <= 1.02 * max(float(maps.max()), 1))


class SavedPredictions:
    """The predictions of some cases. What one file leaves open, such as the background, is resolved over all.

    Args:
        places: by case, its file or folder.
        samples: how many level sets stand for a probability map.
    """

    def __init__(self, places: Mapping[str, Path], data: MaskSet, settings: DataSettings, samples: int) -> None:
        self.places = places
        self.structures = data.structures
        self.read_image = data.read_image
        self.settings = settings
        self.samples = samples
        self.cases = {case.case.name: case for case in data.cases}
        labels = [label for case in data.cases for label in case.labels]
        self.raters_name_structures = any(label.structure for label in labels)
        self.rater_values = set().union(*(label.values for label in labels if not label.is_segment))
        self.known_values = self.rater_values.union(*map(label_values, self.structures.values()))
        self.files = {name: self._files(place) for name, place in places.items()}
        paths = {path: name for name, files in self.files.items() for path, _ in files.values()}
        outcomes = {path: attempt(partial(self._image_mask, name), path) for path, name in paths.items()}
        image_masks = {path: label for path, label in outcomes.items() if isinstance(label, LabelMap)}
        resolved = resolve_backgrounds([[label] for label in image_masks.values()], settings.background)
        self.image_masks = {path: label for path, (label,) in zip(image_masks, resolved, strict=True)}
        self.colours = set().union(*(label.values for label in self.image_masks.values()))

    def read(self, case: str) -> Estimates:
        """A case's estimates. A file that holds several structures is read once."""
        read_file_once = lru_cache(maxsize=1)(partial(self._read_file, case))

        def estimate(structure: str) -> Estimate:
            if structure not in self.files[case]:
                raise InputError(
                    f"{self.places[case]} has no prediction of {structure}. "
                    "Name a file there after it, or choose the structures with --structures."
                )
            return read_file_once(*self.files[case][structure])(structure)

        return estimate

    def _spellings(self, name: str) -> list[str]:
        return [squeezed_name(file_name(each)) for each in (name, *self.structures[name]) if isinstance(each, str)]

    def _files(self, place: Path) -> dict[str, tuple[Path, tuple[str, ...]]]:
        """By structure, the file or folder of ours that predicts it, and all the structures which that predicts."""
        names = tuple(self.structures)
        if not place.is_dir():
            return dict.fromkeys(names, (place, names))
        paths = [path for path in sorted(place.iterdir()) if not path.name.startswith(".")]
        folders = [path for path in paths if (path / PROBABILITY).exists()]
        images = [path for path in paths if path.is_file() and format_of(path)]
        if len(paths) == 1 and paths[0].is_dir() and not folders:  # as in <case>/segmentations/<structure>
            return self._files(paths[0])
        parts = {squeezed_name(image_stem(path.name)): path for path in images + folders}
        named: dict[str, tuple[Path, tuple[str, ...]]] = {}
        for name in names:
            if spelling := next(filter(parts.__contains__, self._spellings(name)), None):
                named[name] = parts[spelling], (name,)
        if (place / PROBABILITY).exists() and not folders and len(names) == 1:
            return {names[0]: (place, names)}
        if folders and (place / "consensus.nii.gz").exists():  # the fusion of label maps
            return dict.fromkeys(names, (place / "consensus.nii.gz", names)) | named
        if not named and len(images) == 1 and not self.raters_name_structures:
            return dict.fromkeys(names, (images[0], names))
        return named

    def _grey_probabilities(self, path: Path, image: Image) -> np.ndarray | None:
        """A grey image's probabilities, if it has too many levels to be a mask."""
        greys = _maps(path, image, is_mask=False)
        is_grey = len(greys) == 1 and greys.dtype.kind == "u"
        if not is_grey or len(set(np.unique(greys).tolist()) - self.known_values) <= MOST_LABELS:
            return None
        is_lossy = path.suffix.lower() in (".jpg", ".jpeg")
        needs_labels = len(self.structures) > 1 and path in self.places.values()
        if (is_lossy or needs_labels) and isinstance(attempt(partial(_maps, image=image), path), np.ndarray):
            return None
        probabilities = greys / np.float32(255 if greys.max() <= 255 else 65535)
        is_light = (border_of(probabilities[0]) > 0.5).mean() >= CLEAR
        background = self.settings.background or ("white" if is_light else "black")
        return 1 - probabilities if background == "white" else probabilities

    def _image_mask(self, case: str, path: Path) -> LabelMap | None:
        """A PNG, TIFF or JPEG mask whose background is not yet resolved."""
        image = self.cases[case].image
        if format_of(path) != "picture" or self._grey_probabilities(path, image) is not None:
            return None
        stored = read_file(path, image.spatial_dims, is_mask=True)
        voxels = on_grid_of(image, stored)
        return from_colour_labels(Annotation("saved", path), voxels[0], stored.headers[0]) if len(voxels) == 1 else None

    def _read_file(self, case: str, path: Path, names: Sequence[str]) -> Estimates:
        image = self.cases[case].image
        if path.is_dir():
            return lambda _: _from_our_folder(path, image, self.samples)
        if segment_reader(path):
            return self._from_segments(case, path, names)
        if image_mask := self.image_masks.get(path):
            if image_mask.fault:
                raise image_mask.fault
            labels = image_mask.dense().reshape(1, *image.shape)
            return self._from_label_maps(path, labels, set(image_mask.values), names)
        probabilities = self._grey_probabilities(path, image) if format_of(path) == "picture" else None
        maps = _maps(path, image) if probabilities is None else probabilities
        values = _whole_values(maps)
        if values and values != {255} and _is_8_bit_softmax(maps):
            return self._from_channels(path, maps / np.float32(255), names, is_binary=False)
        if values is None:
            as_probabilities(maps, str(path))
        elif len(maps) == 1 or not (values <= {1} or values == {255}):
            return self._from_label_maps(path, maps, values, names)
        return self._from_channels(path, maps, names, is_binary=values is not None)

    def _from_segments(self, case: str, path: Path, names: Sequence[str]) -> Estimates:
        image = self.read_image(self.cases[case])  # for its DICOM headers
        is_named = len(names) < len(self.structures)
        segments = read_mask(Annotation("saved", path, names[0] if is_named else None), image)
        if len(segments) == len(names) == 1 and not self.raters_name_structures:
            segments = [replace(segments[0], annotation=Annotation("saved", path, names[0]))]

        def estimate(name: str) -> Estimate:
            for segment in segments:
                if segment.fault and annotates(segment, name, self.structures):
                    raise segment.fault
            if masks := structure_masks(segments, self.structures, name, image.shape):
                return Estimate.from_samples(list(masks.values()))
            raise InputError(
                f"{path} has no segment called {name}, only {listed(segment.structure for segment in segments)}. "
                "Rename it, or give its name with --structures."
            )

        return estimate

    def _from_label_maps(self, path: Path, maps: np.ndarray, values: set[int], names: Sequence[str]) -> Estimates:
        """Each map is a sample. A label that no rater used is part of no structure."""
        unknown = values - self.known_values
        has_values = all(label_values(self.structures[name]) for name in names)
        if min(values, default=0) < 0 or (len(unknown) > MAX_STRUCTURES and not has_values):
            raise InputError(
                f"{path} has {len(values)} whole values from {min(values)} to {max(values)}. "
                "Save probabilities from 0 to 1, or positive labels and name them with --structures."
            )
        if len(names) > 1 and values and (not has_values or (values == unknown and values <= WHITE)):
            raise InputError(
                f"{path} has the values {listed(sorted(values))}, which do not say which of {listed(names)} they show. "
                "Save a file per structure, or give the values with --structures."
            )
        members = {name: label_values(self.structures[name]) for name in names}
        if len(names) == 1:
            is_named = squeezed_name(image_stem(path.name)) in self._spellings(names[0])
            is_only_colour = values == self.colours == unknown and min(values, default=0) >= DARK
            if len(values) == 1 and (is_named or is_only_colour or values <= unknown & {1, *WHITE}):
                members[names[0]] = values
            elif not has_values:
                members[names[0]] = values & self.rater_values or values & {1} or values & WHITE
        if unused := sorted(unknown.difference(*members.values())):
            logger.warning("%s has labels that no rater used, which count as background: %s", path, listed(unused))

        def mask(labels: np.ndarray, name: str) -> np.ndarray:
            inside = np.zeros_like(labels, bool)
            for value in members[name] & values:
                inside |= (labels > value - 0.5) & (labels < value + 0.5)
            return inside

        return lambda name: Estimate.from_samples([mask(labels, name) for labels in maps])

    def _from_channels(self, path: Path, maps: np.ndarray, names: Sequence[str], is_binary: bool) -> Estimates:
        """From a softmax or its one-hot form, from a map for each structure, or from samples of the only structure."""
        members = [label_values(self.structures[name]) for name in names]
        if _is_softmax(maps, len(names)):
            maps = maps[:-1] if self._background_is_last else maps[1:]
            channels = self._channels_by_label(path, len(maps), names)
        elif len(maps) == len(names) and not self._holds_labels(maps, names):
            channels = self._channels_in_order(path, names)
        elif len(maps) == len(self.known_values) > 1 and all(members) and (len(names) > 1 or _is_exclusive(maps)):
            channels = self._channels_by_label(path, len(maps), names)
        elif len(names) == 1:
            return lambda _: Estimate.from_samples(maps >= 0.5)
        else:
            raise InputError(
                f"{path} has {len(maps)} map(s) for the structures {listed(names)}. "
                "Save a softmax, a label map or a map per structure, or choose one with --structures."
            )

        def estimate(name: str) -> Estimate:
            first, *others = channels[name]
            total = sum((maps[channel] for channel in others), maps[first])
            if is_binary:
                return Estimate.from_samples([total > 0.5])
            return Estimate.from_probability(total, self.samples)

        return estimate

    def _holds_labels(self, maps: np.ndarray, names: Sequence[str]) -> bool:
        """Whether channels that could each be a nested structure exclude each other, and so are labels."""
        members = [self.structures[name] for name in names]
        is_nested = any(is_inside(inner, outer) for inner in members for outer in members)
        return is_nested and len(maps) == len(self.known_values) and _is_exclusive(maps)

    def _channels_in_order(self, path: Path, names: Sequence[str]) -> dict[str, list[int]]:
        if len(names) > 1 and self.raters_name_structures and not self.settings.structures:
            raise InputError(
                f"{path} does not say which channel is which of {listed(names)}. "
                "Save a file per structure, or list them in the channels' order with --structures."
            )
        return {name: [index] for index, name in enumerate(names)}

    def _channels_by_label(self, path: Path, count: int, names: Sequence[str]) -> dict[str, list[int]]:
        """Each structure's channels, of those beside the background. They are the labels from 1, or the raters'."""
        members = {name: label_values(self.structures[name]) for name in names}
        if count == len(names) and (count == 1 or not all(members.values())):
            return self._channels_in_order(path, names)
        if len(names) == 1 and not members[names[0]]:
            members = {names[0]: {min(self.rater_values & set(range(1, count + 1)), default=1)}}
        known = sorted(self.known_values)
        labels = known if count == len(known) and all(m <= self.known_values for m in members.values()) else []
        labels = labels or list(range(1, count + 1))
        if all(values and values <= set(labels) for values in members.values()):
            return {name: sorted(map(labels.index, values)) for name, values in members.items()}
        if count == len(names):
            return self._channels_in_order(path, names)
        raise InputError(
            f"{path} has a background and {count} more channel(s), which do not fit {listed(names)} with the labels "
            f"{listed(known)}. Save a label map, or give each structure's labels with --structures."
        )

    def _background_shares(self, case: str) -> list[float] | None:
        """How much of what no rater marked a softmax gives to its first and to its last channel, if that tells."""
        fingerprint = self.cases[case]
        for path, names in set(self.files[case].values()):
            maps = attempt(partial(_maps, image=fingerprint.image), path) if path.is_file() else None
            if not isinstance(maps, np.ndarray) or not _is_softmax(maps, len(names)):
                continue
            unmarked = np.ones(fingerprint.image.voxels.shape[1:], bool, order="F")
            for label in fingerprint.labels:
                unmarked[label.box] &= label.voxels == 0
            winners = [channel >= maps.max(axis=0) for channel in (maps[0], maps[-1])]
            if unmarked.any() and not any(winner.all() for winner in winners):
                return [winner[unmarked.reshape(winner.shape)].mean() for winner in winners]
        return None

    @cached_property
    def _background_is_last(self) -> bool:
        """It is first, unless the last channel clearly has its place in most predictions."""
        shares = list(islice(filter(None, map(self._background_shares, self.places)), BACKGROUND_PROBES))
        first, last = np.median(shares, axis=0) if shares else (1, 0)
        if first < 0.5 < last < CLEAR:
            raise InputError(
                f"Either the first or the last channel may be the background in {next(iter(self.places.values()))}: "
                f"the last has {last:.0%} of what no rater marked. Save label maps, or leave out the background."
            )
        return bool(last >= CLEAR and first < 0.5)
