"""Makes a trained bundle's weights the shipped ones: ``python tools/adopt_weights.py TRAINED omba_unet_lidc``."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from multirater.data.seen_images import FINGERPRINTS
from multirater.errors import InputError, one_line_errors
from multirater.inference.calibration import CALIBRATION
from multirater.io.weights import WEIGHTS
from multirater.shipped import find_bundle
from multirater.system.files import json_bytes, write_atomically


def adopt(trained: Path, shipped: Path) -> None:
    """Copy the weights with their calibration, their plan and the fingerprints of their training images.

    The shipped plan keeps its ``facing``, which files without geometry cannot tell.
    """
    new, old = (json.loads((bundle / "configs/inference.json").read_bytes()) for bundle in (trained, shipped))
    if new["network_def"] != old["network_def"]:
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
