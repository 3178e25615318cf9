"""The images that a bundle's weights were trained on or chosen on, known by their hashes alone."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..errors import InputError, listed
from ..io.formats import read_image
from ..system.workers import each_result
from .cases import Case
from .fingerprints import CaseFingerprint

logger = logging.getLogger(__name__)

FINGERPRINTS = "models/fingerprints.json"
CONTENT = "c"  # marks an `Image.content_hash`; formats 1 and 2 hashed the voxels in their stored order
VOXEL_HASH_LENGTH = 16


def _voxel_hash(case: CaseFingerprint) -> str:
    digest = hashlib.blake2b(digest_size=VOXEL_HASH_LENGTH // 2)
    for channel in read_image(list(case.case.images.values()), case.image.spatial_dims).voxels:
        for slab in np.array_split(channel, min(channel.size // 2**22 + 1, len(channel))):
            digest.update(slab.copy(order="K").astype(np.float32, order="C").data)
    return digest.hexdigest()


def image_key(case: CaseFingerprint) -> str:
    """What a bundle stores of a case's image."""
    return CONTENT + case.image_hash


def check_trained_on(cases: Sequence[Case]) -> None:
    """Of cases that the starting weights were trained on, refuse those for testing and log those for validation."""
    if leaked := [case.name for case in cases if case.split == "test"]:
        raise InputError(
            f"The weights to fine-tune were trained on the test case(s) {listed(leaked)}. Move them out of that split."
        )
    if leaked := [case.name for case in cases if case.split == "val"]:
        logger.warning("The weights to fine-tune were trained on the validation case(s) %s", listed(leaked))


@dataclass(frozen=True)
class SeenImages:
    """The split, ``train`` or ``val``, by each image's hash.

    Attributes:
        finetuned_on: the hashes of the latest fine-tuning. The others are those of the bundles that it started from.
    """

    splits: Mapping[str, str] = field(default_factory=dict)
    finetuned_on: frozenset[str] = frozenset()

    @classmethod
    def from_bundle(cls, bundle: Path) -> SeenImages:
        """Empty for a bundle from an archive, which holds no hashes."""
        path = bundle / FINGERPRINTS
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        splits = {key: split for split in ("val", "train") for key in stored.get(split, ())}
        return cls(splits, frozenset(stored.get("finetuned_on", ())))

    def splits_of(self, cases: Sequence[CaseFingerprint]) -> list[str | None]:
        """The split in which each case's image was seen, or None."""
        splits = [self.splits.get(image_key(case)) if case.image_hash else None for case in cases]
        if not any(len(key) == VOXEL_HASH_LENGTH for key in self.splits):
            return splits
        earlier = map(self.splits.get, each_result(_voxel_hash, cases, "Comparing"))
        return [min(filter(None, pair), default=None) for pair in zip(splits, earlier, strict=True)]

    def with_images(self, images: Iterable[tuple[str, str | None]]) -> SeenImages:
        """Also these pairs of a hash and a split. An image that was ever trained on stays so."""
        splits = dict(self.splits)
        for key, split in images:
            if split in ("train", "val") and splits.get(key) != "train":
                splits[key] = split
        return replace(self, splits=splits)

    def file(self) -> dict[str, bytes]:
        """As a bundle stores them."""
        stored = {split: sorted(key for key in self.splits if self.splits[key] == split) for split in ("train", "val")}
        if self.finetuned_on:
            stored["finetuned_on"] = sorted(self.finetuned_on)
        return {FINGERPRINTS: json.dumps(stored).encode()}
