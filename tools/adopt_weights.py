"""Makes a trained bundle's weights the shipped ones: ``python tools/adopt_weights.py TRAINED omba_unet_lidc``."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import torch
from monai.bundle import ConfigParser

from multirater.data.seen_images import FINGERPRINTS
from multirater.errors import InputError, one_line_errors
from multirater.inference.calibration import CALIBRATION
from multirater.io.weights import WEIGHTS, load_weights
from multirater.planning.stored import load_plan
from multirater.scripts import bundle_scripts
from multirater.shipped import find_bundle
from multirater.system.files import json_bytes, write_atomically
from multirater.workflows.model import open_bundle
from multirater.workflows.run import read_configs, resolve


def _is_same_network(trained: Path, shipped: Path) -> bool:
    """Whether the weights give the same logits in both. The planner spells out what a shipped config leaves open."""
    parser = ConfigParser(read_configs(shipped, ["inference.json"]))
    with bundle_scripts(shipped):
        networks = [open_bundle(trained)[1].eval(), resolve(parser, "network_def").eval()]
    load_weights(networks[1], trained / WEIGHTS)
    plan, logits = load_plan(trained), []
    for network in networks:
        torch.manual_seed(0)
        logits.append(network(torch.rand(1, plan.channels, *[32] * plan.spatial_dims)))
    return torch.equal(*logits)


def adopt(trained: Path, shipped: Path) -> None:
    """Copy the weights with their calibration, their plan and the fingerprints of their training images.

    The shipped plan keeps its ``facing``, which files without geometry cannot tell.
    """
    new, old = (json.loads((bundle / "configs/inference.json").read_bytes()) for bundle in (trained, shipped))
    if not _is_same_network(trained, shipped):
        raise InputError(f"{trained} has another network_def than {shipped.name}. Train it from that bundle.")
    kept = {key: value for key, value in old["plan"].items() if key == "facing"}
    write_atomically(shipped / "configs/inference.json", json_bytes(old | {"plan": new["plan"] | kept}))
    for file in (WEIGHTS, FINGERPRINTS):
        write_atomically(shipped / file, (trained / file).read_bytes())
    (shipped / CALIBRATION).unlink(missing_ok=True)
    if (trained / CALIBRATION).exists():
        write_atomically(shipped / CALIBRATION, (trained / CALIBRATION).read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trained")
    parser.add_argument("shipped")
    arguments = parser.parse_args()
    with one_line_errors():
        adopt(find_bundle(arguments.trained), find_bundle(arguments.shipped))
