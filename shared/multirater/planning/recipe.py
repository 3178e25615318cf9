"""The rules that choose a network and its training for a data set, each with its reason.

Each rule gives config items by id. They follow nnU-Net's (Isensee et al. 2021), at sizes that train in minutes.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any

import numpy as np

from ..data.fingerprints import CaseFingerprint
from ..data.structures import is_inside, label_values, raters_of
from .grid import canonical_axes
from .plan import Plan
from .structure_shapes import StructureShape

Shapes = Mapping[str, StructureShape]

WORKING_SIZES = {2: (256, 1024), 3: (128, 256)}  # the usual longest side, and the most for thin structures
LEAST_THICKNESS = 2.5  # voxels
THIN = 6.0
PATCH_VOXELS = {2: 96**2, 3: 64 * 64 * 48}
BATCH_VOXELS = {2: 8 * 96**2, 3: 2 * 32 * 48 * 32}
GPU_FACTOR = 8  # on those voxels
LEAST_EDGE = 4  # of the deepest level
WIDTHS = {2: (16, 32, 48, 64, 64, 64), 3: (16, 32, 64, 96, 96, 96)}
SKIP_WIDTHS = {2: (16, 16, 32, 32, 32, 32), 3: (16, 16, 32, 48, 48, 48)}
MOST_DECODERS = 3
FEW_CASES = 20
FEW_LESION_CASES = 100
CENTRED = 0.06  # of the image
CENTRE_RADIUS = 0.2  # of the image
MOST_VALIDATION_PATIENTS = 40


@dataclass(frozen=True)
class Choice:
    """Config items that a rule decided, and why."""

    values: Mapping[str, Any]
    reason: str


def choose_resolution(cases: Sequence[CaseFingerprint], shapes: Shapes) -> Choice:
    """Images shrink to a usual size, unless a structure would become too thin to see."""
    usual, most = WORKING_SIZES[cases[0].image.spatial_dims]
    side = np.median([(case.image.spacing * case.image.voxels.shape[1:]).max() for case in cases])
    thinnest = min((shape.width for shape in shapes.values()), default=side)
    size = int(np.clip(side / thinnest * LEAST_THICKNESS, usual, most))
    reason = f"the thinnest structure is {thinnest:.3g} across in images of {side:.4g} {cases[0].image.unit}"
    return Choice({"working_size": size}, f"{reason}; smaller images keep their resolution")


def choose_validation(patients: int) -> Choice:
    """A fifth of the patients, up to a number beyond which more tell little."""
    share = round(min(0.2, MOST_VALIDATION_PATIENTS / max(patients, 1)), 3)
    return Choice({"val_fraction": share}, f"a fifth of {patients} patients, and at most {MOST_VALIDATION_PATIENTS}")


def choose_rater_model(plan: Plan, cases: Sequence[CaseFingerprint]) -> Choice:
    """OMBA-UNet's decoder per rater, unless decoders would take most of the time or one would see few of the cases."""
    if plan.anonymous:
        return Choice({"network_def#rater_model": "decoders"}, "anonymous raters get weighted hypotheses")
    masks = Counter(rater for case in cases for rater in raters_of(case.labels, plan.structures))
    count, least = len(plan.raters), min(masks.values())
    suits_decoders = count <= MOST_DECODERS and 2 * least >= len(cases)
    reason = f"{count} rater(s) drew at least {least} of the {len(cases)} cases each"
    return Choice({"network_def#rater_model": "decoders" if suits_decoders else "embedding"}, reason)


@dataclass(frozen=True)
class Recipe:
    """The rules that apply once the network's grid is known.

    Attributes:
        image: the median shape on that grid.
        voxel: a voxel's sides there, in the unit of ``shapes``.
    """

    plan: Plan
    shapes: Shapes
    image: np.ndarray
    voxel: np.ndarray
    on_gpu: bool

    @classmethod
    def from_cases(cls, plan: Plan, shapes: Shapes, cases: Sequence[CaseFingerprint], on_gpu: bool) -> "Recipe":
        grids = [plan.grid(case.image) for case in cases]
        sides = [
            np.multiply([side.stop - side.start for side in grid.field], canonical_axes(case.image)[1] or 1)
            for case, grid in zip(cases, grids, strict=True)
        ]
        working = np.array([grid.working for grid in grids])
        return cls(plan, shapes, np.median(working, axis=0), np.median(sides / working, axis=0), on_gpu)

    @property
    def is_thin(self) -> bool:
        return any(shape.thickness < THIN * self.voxel.min() for shape in self.shapes.values() if not shape.lesion_of)

    def strides(self, patch: np.ndarray) -> list[list[int]]:
        """Each axis is pooled on its own, down to an edge of 4. A coarse one waits until the others catch up."""
        size, voxel = np.array(patch, float), self.voxel.copy()
        strides: list[list[int]] = []
        while len(strides) < (5 if self.on_gpu else 4) and (is_long := size >= 2 * LEAST_EDGE).any():
            stride = 1 + (is_long & (voxel < 2 * voxel[is_long].min()))
            strides.append(stride.tolist())
            size, voxel = size / stride, voxel * stride
        return strides

    def choose_patch(self) -> Choice:
        """The whole image if it is small. Otherwise a box of like physical sides, with room for compact structures."""
        dims = self.plan.spatial_dims
        budget = PATCH_VOXELS[dims] * (GPU_FACTOR if self.on_gpu else 1)
        patch, reason = self.image.copy(), "about the whole image"
        if self.plan.anonymous and patch.prod() <= 8 * budget:
            return Choice({"augmentation#patch": None}, "anonymous raters' hypotheses are about the whole image")
        if patch.prod() > (2 * budget if dims == 2 else budget):
            compact = [s.extent / self.voxel.min() for s in self.shapes.values() if s.is_compact]
            budget = np.clip((1.5 * max(compact, default=0)) ** 2, budget, 3 * budget) if dims == 2 else budget
            while patch.prod() > budget:
                patch[(patch * self.voxel).argmax()] -= 1
            reason = f"a part of the typical image of {self.image.round().astype(int).tolist()}"
        divisors = np.prod(self.strides(patch) or [[1] * dims], axis=0)
        return Choice({"augmentation#patch": (np.round(patch / divisors) * divisors).astype(int).tolist()}, reason)

    def choose_batches(self, patch: np.ndarray) -> Iterator[Choice]:
        """A like number of voxels a step, whatever the patch. A GPU also gets more steps, and workers to feed it."""
        voxels = BATCH_VOXELS[len(patch)] * (2 * GPU_FACTOR if self.on_gpu else 1)
        size = int(np.clip(round(voxels / patch.prod()), 2, 32 if self.on_gpu else 8))
        yield Choice({"batch_size": size}, f"about {size * int(patch.prod()):,} voxels a step")
        if self.on_gpu:
            yield Choice({"epoch_size": 250 * size}, "a GPU affords 250 steps an epoch")
            yield Choice({"train#dataloader#num_workers": 4}, "a GPU would wait for one process")

    def choose_validation_interval(self, cases: int, epoch_voxels: float) -> Choice:
        """Validation may take about a tenth of the time. It costs a voxel about half of what training does."""
        interval = int(np.clip(round(5 * cases * self.image.prod() / epoch_voxels), 1, 5))
        return Choice({"val_interval": interval}, f"validation predicts {cases} whole image(s)")

    def choose_network(self, patch: np.ndarray, rater_model: str) -> Choice:
        """Levels by `strides`. A decoder that all raters share can afford the encoder's widths."""
        strides, dims = self.strides(patch), len(patch)
        factor = 2 if self.on_gpu else 1
        is_single = not self.plan.anonymous and (len(self.plan.raters) == 1 or rater_model != "decoders")
        widths, skips = (
            [factor * width for width in each[dims][: len(strides) + 1]]
            for each in (WIDTHS, WIDTHS if is_single else SKIP_WIDTHS)
        )
        values = {"network_def#strides": strides, "network_def#channels": widths, "network_def#skip_channels": skips}
        sides = " x ".join(f"{side:.3g}" for side in self.voxel)
        return Choice(values, f"each axis is pooled down to an edge of {LEAST_EDGE}, from voxels of {sides}")

    def choose_centring(self) -> Iterator[Choice]:
        """In crops around a small lesion, only its place tells it from others like it. For whole images alone."""
        shapes = self.shapes.values()
        if shapes and all(shape.scatter < CENTRED and shape.share < 0.05 for shape in shapes):
            radius = round(CENTRE_RADIUS * self.image.min())
            yield Choice({"network_def#centre_radius": radius}, "the images are centred on small structures")

    def choose_activation(self) -> Choice:
        """Structures that are distinct values of one label map exclude each other, and an inner one needs its outer."""
        members = list(self.plan.structures.values())
        values = list(map(label_values, members))
        exclusive = len(values) > 1 and all(values) and all(a.isdisjoint(b) for a, b in combinations(values, 2))
        nested = [[a, b] for a, b in permutations(range(len(members)), 2) if is_inside(members[a], members[b])]
        kind = "exclude each other" if exclusive else "are nested" if nested else "are independent"
        return Choice({"network_def#softmax": exclusive, "network_def#nested": nested}, f"the structures {kind}")

    def choose_mirroring(self) -> Choice:
        """A structure that keeps to one side shows a standard orientation. Then at most left and right swap.

        Mirroring would also erase a rater's habit of drawing further to one side.
        """
        offsets = np.abs([shape.offsets for shape in self.shapes.values()] or np.ones((1, len(self.image))))
        is_centred = offsets.max(axis=0) < CENTRED
        leaning = {axis for shape in self.shapes.values() for axis in np.flatnonzero(shape.leans).tolist()}
        free = np.flatnonzero(is_centred if is_centred.all() else is_centred[:1]).tolist()
        axes = [axis for axis in free if axis not in leaning]
        values = {"augmentation#mirror": axes == [0, 1], "augmentation#flip": None if axes == [0, 1] else axes}
        reason = "the structures are central" if is_centred.all() else "a structure keeps to one side of the image"
        return Choice(values, f"{reason}, and a rater draws further to one side" if leaning else reason)

    def choose_variety(self, cases: int) -> Iterator[Choice]:
        """A few slices show a compact organ in few sizes and among few neighbours, so both are varied more."""
        is_organ = all(shape.is_compact and shape.parts == 1 for shape in self.shapes.values())
        if len(self.image) == 2 and cases < FEW_CASES and is_organ and not self.is_thin:
            reason = f"only {cases} cases show these compact structures"
            yield Choice({"transplant": 0.4}, reason)
            yield Choice({"augmentation#scale": 0.3}, reason)

    def choose_lesions(self, cases: int) -> Iterator[Choice]:
        """Few cases show few lesions, so they are copied between organs. Fat or contrast may shade the organ."""
        organ, *_, lesion = [*self.plan.structures] * 2
        if cases < FEW_LESION_CASES and lesion in self.shapes and self.shapes[lesion].lesion_of == organ:
            reason = f"only {cases} cases show these lesions within an organ"
            yield Choice({"graft": 0.5}, reason)
            yield Choice({"shade": 0.5}, reason)

    def choose_resampling(self) -> Choice:
        """Interpolation blurs thin structures, so most of their patches stay on the grid."""
        kind = "thin" if self.is_thin else "thick"
        return Choice({"augmentation#share": 0.5 if self.is_thin else 1.0}, f"the structures are {kind}")

    def choose_foreground(self) -> Choice:
        """Patches seek the foreground more often where it is rare."""
        share = min((shape.share for shape in self.shapes.values()), default=0)
        reason = f"the rarest structure fills {share:.2%} of an image"
        return Choice({"augmentation#foreground": 0.5 if share < 0.05 else 0.33}, reason)


def scaled_widths(widths: Sequence[int] | None, factor: float) -> list[int] | None:
    """Widths times a factor, in multiples of 8."""
    return widths and [8 * math.ceil(width * factor / 8) for width in widths]  # type: ignore[return-value]
