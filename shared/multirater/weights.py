"""Saving and loading weights and checkpoints."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .errors import InputError
from .storage import write_whole

WEIGHTS = Path("models/model.pt")


def save_tensors(path: Path, state: Mapping[str, Any]) -> None:
    """Save weights or a checkpoint."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_whole(path, buffer.getvalue(), durable=True)


def load_tensors(path: Path) -> dict[str, Any]:
    """Load weights or a checkpoint on the CPU. Pickled code is refused."""
    if not path.is_file():
        raise InputError(f"{path}: expected weights, found no file; has training finished an epoch?")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
        raise InputError(f"{path}: expected weights only, found pickled code or a damaged file") from error


def load_weights(network: torch.nn.Module, path: Path) -> None:
    """Load a bare state dict, all of which must fit."""
    state = load_tensors(path)
    try:
        network.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        found = " ".join(str(error).split())[:240]
        raise InputError(f"{path}: expected weights that fit network_def, found: {found}") from error


def _note_unmatched(network: Any, keys: Any) -> None:
    network.unmatched = ", ".join([*keys.missing_keys, *keys.unexpected_keys][:3])


def watch_loading(network: torch.nn.Module) -> None:
    """Have a network note in ``unmatched`` some of the keys that a lenient loading of weights passed over."""
    network.unmatched = ""  # type: ignore[assignment]
    network.register_load_state_dict_post_hook(_note_unmatched)
