"""The checks that a bundle must pass before it is packaged."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonschema
import monai.bundle
import torch

from ...errors import InputError, reading, refusing
from ...scripts import bundle_scripts
from ..model import open_bundle

TEXT: dict[str, Any] = {"type": "string"}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


TENSOR = _object(
    type=TEXT,
    format=TEXT,
    num_channels={"type": "integer"},
    spatial_shape={"type": "array", "items": {"type": ["string", "integer"]}},
    dtype=TEXT,
    value_range={"type": "array", "items": {"type": "number"}},
    channel_def={"type": "object", "additionalProperties": TEXT},
)
RULES = _object(
    **dict.fromkeys(["schema", "task", "description", "authors", "copyright"], TEXT),
    **dict.fromkeys(["monai_version", "pytorch_version", "numpy_version"], TEXT | {"pattern": r"^[^+]+$"}),
    name=TEXT | {"pattern": r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"},
    version=TEXT | {"pattern": r"^\d+\.\d+\.\d+$"},
    changelog={"type": "object"},
    required_packages_version={"type": "object", "additionalProperties": TEXT},
    network_data_format=_object(inputs=_object(image=TENSOR), outputs=_object(pred=TENSOR)),
)
"""What MONAI's metadata schema and the Model Zoo ask of a bundle like ours, so that packaging needs no network."""


def check_metadata(path: Path, schema: Path | None) -> dict[str, Any]:
    """The metadata, if it follows `RULES` and, where a copy is given, MONAI's own schema."""
    metadata = json.loads(path.read_bytes())
    with reading(schema):
        schemas = [RULES, json.loads(schema.read_bytes())] if schema else [RULES]
    for rules in schemas:
        try:
            jsonschema.validate(metadata, rules)
        except jsonschema.ValidationError as error:
            reason = error.message[:200]
            raise InputError(f"{path} breaks the schema at {error.json_path}: {reason}. Correct it.") from error
    if metadata["version"] not in metadata["changelog"]:
        raise InputError(f"{path} has no changelog entry for the version {metadata['version']}. Add one.")
    return dict(metadata)


@contextmanager
def _passing(check: str, bundle: Path) -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with (
            refusing(f"{bundle} fails {check}", "Correct its configs."),
            bundle_scripts(bundle),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def verified_network(bundle: Path) -> torch.nn.Module:
    """The network with its weights loaded strictly, if the bundle passes MONAI's checks."""
    configs = bundle / "configs"
    with _passing("verify_net_in_out", bundle):
        _, network = open_bundle(bundle)
        files = str(configs / "metadata.json"), str(configs / "inference.json")
        monai.bundle.verify_net_in_out("network_def", *files, device="cpu", any=20)
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise InputError(f"{bundle / 'models/model.pt'} holds NaN or infinite weights. Train the bundle again.")
    for name, kind in (("inference.json", "infer"), ("train.json", "train")):
        if (configs / name).exists():
            with _passing(f"check_properties for {name}", bundle):
                workflow = monai.bundle.ConfigWorkflow(str(configs / name), workflow_type=kind, logging_file=False)
                workflow.initialize()
                if missing := workflow.check_properties():
                    raise ValueError(f"it lacks {', '.join(missing)}")
    return network.eval()
