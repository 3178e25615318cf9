"""The checks that a bundle must pass before it is packaged."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonschema
import monai.bundle
import torch

from multirater.errors import InputError
from multirater.model import bundle_scripts, open_bundle

TEXT: dict[str, Any] = {"type": "string"}


def _holding(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


TENSOR = _holding(
    type=TEXT,
    format=TEXT,
    num_channels={"type": "integer"},
    spatial_shape={"type": "array", "items": {"type": ["string", "integer"]}},
    dtype=TEXT,
    value_range={"type": "array", "items": {"type": "number"}},
    channel_def={"type": "object", "additionalProperties": TEXT},
)
RULES = _holding(
    **dict.fromkeys(["schema", "name", "task", "description", "authors", "copyright"], TEXT),
    **dict.fromkeys(["monai_version", "pytorch_version", "numpy_version"], TEXT | {"pattern": r"^[^+]+$"}),
    version=TEXT | {"pattern": r"^\d+\.\d+\.\d+$"},
    changelog={"type": "object"},
    required_packages_version={"type": "object", "additionalProperties": TEXT},
    network_data_format=_holding(inputs=_holding(image=TENSOR), outputs=_holding(pred=TENSOR)),
)
"""What MONAI's metadata schema and the Model Zoo ask of a bundle like ours, so that packaging needs no network."""


def check_metadata(path: Path, schema: Path | None) -> dict[str, Any]:
    """The metadata, if it follows `RULES` and, where a copy is given, MONAI's own schema."""
    metadata = json.loads(path.read_bytes())
    for rules in (RULES, *([json.loads(schema.read_bytes())] if schema else [])):
        try:
            jsonschema.validate(metadata, rules)
        except jsonschema.ValidationError as error:
            raise InputError(
                f"{path}: expected what the schema asks, found at {error.json_path}: {error.message[:200]}"
            ) from error
    if metadata["version"] not in metadata["changelog"]:
        raise InputError(
            f"{path}: expected the version {metadata['version']} in changelog, found {list(metadata['changelog'])}"
        )
    return dict(metadata)


@contextmanager
def _passing(check: str, bundle: Path) -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with bundle_scripts(bundle):
            yield
    except InputError:
        raise
    except Exception as error:  # MONAI wraps whatever a config raises
        raise InputError(f"{bundle}: expected to pass {check}, found: {error.__cause__ or error}") from error
    finally:
        logging.disable(logging.NOTSET)


def verify(bundle: Path, schema: Path | None = None) -> tuple[dict[str, Any], torch.nn.Module]:
    """The metadata, and the network with its weights loaded strictly."""
    configs = bundle / "configs"
    metadata = check_metadata(configs / "metadata.json", schema)
    with _passing("a strict loading of its weights", bundle):
        _, network = open_bundle(bundle)
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise InputError(f"{bundle / 'models/model.pt'}: expected finite weights, found NaN or infinity")
    files: dict[str, Any] = {
        "meta_file": str(configs / "metadata.json"),
        "config_file": str(configs / "inference.json"),
    }
    with _passing("verify_net_in_out", bundle):
        monai.bundle.verify_net_in_out("network_def", **files, device="cpu", any=20)
    for name, kind in (("inference.json", "infer"), ("train.json", "train")):
        if (configs / name).exists():
            with _passing(f"check_properties for {name}", bundle):
                workflow = monai.bundle.ConfigWorkflow(str(configs / name), workflow_type=kind, logging_file=False)
                workflow.initialize()
                if missing := workflow.check_properties():
                    raise KeyError(f"no {', '.join(missing)}")
    return metadata, network.eval()
