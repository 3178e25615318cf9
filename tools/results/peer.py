"""The peer: MONAI's DynUNet on the raters' vote, with MONAI's transforms and loss, and a fitted temperature.

It gets a trained bundle's cases, grid, patch, batch and mirroring, so that only the network and its training differ.
"""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import DataLoader, Dataset
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from monai.utils import set_determinism
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from multirater.data.fingerprints import CaseFingerprint
from multirater.io.boxes import sizes
from multirater.io.nifti import nifti_bytes
from multirater.networks.blocks import pad_to_multiple
from multirater.planning.plan import Plan
from multirater.planning.stored import load_plan
from multirater.system.devices import reduced_precision
from multirater.system.files import case_folder, write_atomically
from multirater.transforms.load import LoadExample, PrepareCase

WIDTHS = (16, 32, 64, 96)
RATE = 6e-3
KEYS = ("image", "label")
CPU = torch.device("cpu")


@dataclass
class Peer:
    """Trains DynUNets for one data set. With ``softmax`` the first channel is the background."""

    plan: Plan
    patch: list[int]
    batch_size: int
    flips: Sequence[int]
    softmax: bool

    @classmethod
    def like(cls, bundle: Path, patch: Sequence[int] | None = None) -> "Peer":
        config, plan = json.loads((bundle / "configs/train.json").read_bytes()), load_plan(bundle)
        augmentation = config["augmentation"]
        sides = np.broadcast_to(patch or augmentation["patch"] or plan.field, plan.spatial_dims)
        flips = [0, 1] if augmentation["mirror"] else augmentation.get("flip") or []
        softmax = config["network_def"].get("softmax", False)
        return cls(plan, (-(-sides // 8) * 8).tolist(), config["batch_size"], flips, softmax)

    def example(self, case: CaseFingerprint) -> dict[str, Tensor]:
        """The image and the vote on the network's grid."""
        loaded = LoadExample(self.plan)(case)
        label = torch.from_numpy(loaded["label"].mean(axis=1) >= 127.5)
        label = torch.cat([~label.any(dim=0, keepdim=True), label]) if self.softmax else label
        return {"image": torch.from_numpy(loaded["image"]), "label": label.float()}

    def _augmentation(self) -> transforms.Compose:
        dims = self.plan.spatial_dims
        return transforms.Compose(
            [
                transforms.RandCropByPosNegLabeld(KEYS, "label", self.patch, fg_indices_key="fg", bg_indices_key="bg"),
                transforms.RandAffined(KEYS, prob=0.5, rotate_range=[0.3] * (2 * dims - 3), scale_range=[0.15] * dims),
                *(transforms.RandFlipd(KEYS, 0.5, axis) for axis in self.flips),
                transforms.RandScaleIntensityd("image", 0.15, 0.5),
                transforms.RandShiftIntensityd("image", 0.15, prob=0.5),
            ]
        )

    def _indexed(self, example: dict[str, Tensor]) -> dict[str, Any]:
        padded: Any = transforms.SpatialPadd(KEYS, self.patch, mode="replicate")(example)  # type: ignore[arg-type]
        foreground = np.asarray(padded["label"][int(self.softmax) :].amax(dim=0)).ravel() > 0
        return {**padded, "fg": np.flatnonzero(foreground), "bg": np.flatnonzero(~foreground)}

    def batches(self, examples: Sequence[dict[str, Tensor]], steps: int, **options: Any) -> Iterator[list[Tensor]]:
        """Images and labels of random, augmented patches, from a ``DataLoader`` with these options."""
        dataset = Dataset(list(map(self._indexed, examples)), self._augmentation())
        chosen = torch.randint(len(dataset), (steps, self.batch_size)).tolist()
        for batch in DataLoader(dataset, batch_sampler=chosen, **options):
            yield [batch[key].as_tensor() for key in KEYS]

    @property
    def loss(self) -> DiceCELoss:
        softmax = self.softmax
        return DiceCELoss(softmax=softmax, sigmoid=not softmax, batch=True, include_background=not softmax)

    def train(self, examples: Sequence[dict[str, Tensor]], steps: int, seed: int) -> tuple[DynUNet, float]:
        """A network, and the seconds of processor time that it took."""
        start = time.process_time()
        set_determinism(seed)
        dims, outputs = self.plan.spatial_dims, len(examples[0]["label"])
        layout = torch.channels_last if dims == 2 else torch.channels_last_3d
        network = DynUNet(dims, self.plan.channels, outputs, [3] * 4, [1, 2, 2, 2], [2] * 3, WIDTHS, norm_name="batch")
        network = network.to(memory_format=layout)  # type: ignore[call-overload]
        loss = self.loss
        optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.1)
        for image, label in self.batches(examples, steps):
            with reduced_precision(CPU):
                logits = network(image.contiguous(memory_format=layout))
            optimizer.zero_grad()
            loss(logits.float().contiguous(), label).backward()
            optimizer.step()
            schedule.step()
        set_determinism(None)
        return network.eval(), time.process_time() - start

    @torch.no_grad()
    def logits(self, network: DynUNet, image: Tensor) -> Tensor:
        """On the network's grid."""
        padded = pad_to_multiple(image[None], [8] * self.plan.spatial_dims)
        with reduced_precision(CPU):
            logits = network(padded)
        return logits[0, :, *map(slice, image.shape[1:])].float()

    def probability(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=0) if self.softmax else logits.sigmoid()

    def temperature(self, network: DynUNet, examples: Sequence[dict[str, Tensor]]) -> float:
        """The one under which held-out votes are likeliest."""
        logits = torch.cat([self.logits(network, each["image"]).flatten(1) for each in examples], dim=1)
        labels = torch.cat([each["label"].flatten(1) for each in examples], dim=1)
        fit = minimize_scalar(
            lambda t: F.binary_cross_entropy(self.probability(logits / t), labels).item(), bounds=(0.2, 8)
        )
        return float(fit.x)

    def predict(self, members: Sequence[tuple[DynUNet, float]], case: CaseFingerprint, folder: Path) -> None:
        """Write the mean probability of some networks, each with its temperature, as ``multirater score`` reads it."""
        item = PrepareCase(self.plan)(case.case)
        grid, mode = item["grid"], "bilinear" if self.plan.spatial_dims == 2 else "trilinear"
        maps = np.zeros((len(self.plan.structures), *grid.shape), np.float32)
        for network, temperature in members:
            logits = F.interpolate(self.logits(network, item["image"])[None], sizes(grid.field), mode=mode)[0]
            grid.view(maps)[...] += self.probability(logits / temperature)[int(self.softmax) :].numpy() / len(members)
        for name, values in zip(self.plan.structures, maps.round(4).clip(0, 1), strict=True):
            write_atomically(case_folder(folder, case.case.name) / f"{name}.nii.gz", nifti_bytes(values, grid.source))
