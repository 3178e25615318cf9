"""Several processes on one job, as ``torchrun`` starts them. With one process, each function does the plain thing."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from ..errors import InputError, attempt


def rank() -> int:
    """This process's number."""
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    """How many processes share the job."""
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


@contextmanager
def joined(device: torch.device, backend: str | None, timeout_minutes: float) -> Iterator[None]:
    """Meet the other processes, if there are any, for the block. Only the first of them logs progress."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or count() > 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) if device.index is None else device.index)
    backend = backend or ("nccl" if device.type == "cuda" else "gloo")
    distributed.init_process_group(backend, timeout=timedelta(minutes=timeout_minutes))
    if rank():
        logging.getLogger("multirater").setLevel(logging.ERROR)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def share[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This process's items. Between them, the processes get every item once."""
    return items[rank() :: count()]


def gather[Item](item: Item) -> list[Item]:
    """Every process's item, by rank."""
    items = [item] * count()
    if count() > 1:
        distributed.all_gather_object(items, item)
    return items


def by_first[Item](function: Callable[..., Item], *arguments: Any) -> Item:
    """Have the first process alone call a function. All get its result, or raise its `InputError` or `OSError`."""
    outcome = [None if rank() else attempt(lambda given: function(*given), arguments, OSError)]
    if count() > 1:
        distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError | OSError):
        raise outcome[0]
    return outcome[0]  # type: ignore[return-value]


def copy_from_first(tensors: Sequence[torch.Tensor]) -> None:
    """Give the tensors the first process's values."""
    if count() > 1:
        for tensor in tensors:
            distributed.broadcast(tensor, 0)
