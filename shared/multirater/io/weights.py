"""Saving and loading weights and checkpoints."""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, refusing

WEIGHTS = "models/model.pt"


def tensor_bytes(state: Mapping[str, Any]) -> bytes:
    """Weights or a checkpoint, as a file holds them."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def load_tensors(path: Path) -> dict[str, Any]:
    """Load weights or a checkpoint on the CPU. Pickled code is refused."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Let training finish at least one epoch.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(f"{path} holds pickled code or is damaged. Save it again with weights only.") from error


def load_weights(network: torch.nn.Module, path: Path) -> None:
    """Load a bare state dict, all of which must fit."""
    state = load_tensors(path)
    with refusing(f"{path} does not fit network_def", "Use the config that trained it.", RuntimeError, TypeError):
        network.load_state_dict(state)


def _note_unmatched(network: Any, keys: Any) -> None:
    network.unmatched = ", ".join([*keys.missing_keys, *keys.unexpected_keys][:3])


def watch_loading(network: torch.nn.Module) -> None:
    """Have a network note in ``unmatched`` some of the keys that a lenient loading of weights skipped."""
    network.unmatched = ""  # type: ignore[assignment]
    network.register_load_state_dict_post_hook(_note_unmatched)
