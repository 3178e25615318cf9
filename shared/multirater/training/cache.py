"""Training examples, prepared once and kept on disk."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from monai.data import Dataset

from ..system.workers import each_result

Example = dict[str, np.ndarray]
IN_MEMORY = 2**28  # bytes


@dataclass(frozen=True)
class Spilled:
    """An array in a file. Only what is sliced from it is read, and nothing stays mapped."""

    file: IO[bytes]
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def write(cls, file: IO[bytes], array: np.ndarray) -> Spilled:
        offset = file.seek(0, 2)
        file.write(np.ascontiguousarray(array).data)
        file.flush()
        return cls(file, offset, array.dtype, array.shape)

    def open(self) -> np.ndarray:
        return np.memmap(self.file, self.dtype, "r", self.offset, self.shape)


def existing_folder(near: str | Path) -> Path:
    """The path, or the nearest folder above it that exists."""
    return next(path for path in (Path(near), *Path(near).parents) if path.is_dir())


def _opened(example: dict[str, Any]) -> Example:
    return {key: array.open() if isinstance(array, Spilled) else array for key, array in example.items()}


class ExampleCache(Dataset):
    """Transforms every case once. Past 256 MiB, examples go to a nameless file that vanishes with the process.

    Args:
        near: a path on the disk to use, since the system's temporary folder is often held in memory.
    """

    def __init__(self, data: Sequence[Any], transform: Callable[[Any], Example], near: str | Path = ".") -> None:
        examples: list[dict[str, Any]] = []
        held, file = 0, None
        for example in each_result(transform, data, "Loading"):
            held += sum(array.nbytes for array in example.values())
            if held > IN_MEMORY:
                file = file or tempfile.TemporaryFile(dir=existing_folder(near))  # noqa: SIM115
                examples.append({key: Spilled.write(file, own) if own.size else own for key, own in example.items()})
            else:
                examples.append(example)
        super().__init__(examples)

    def _transform(self, index: int) -> Example:
        return _opened(self.data[index])
