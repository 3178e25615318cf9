"""Training examples, prepared once."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import Dataset

from ..system.workers import each_result

Example = dict[str, np.ndarray]
IN_MEMORY = 2**28  # bytes
WORTH_SPILLING = 2**12


class ExampleCache(Dataset):
    """Transforms every case once. Past 256 MiB, arrays go to a nameless file that vanishes with the process.

    MONAI's caches hold everything in memory, or read a whole volume for each crop. This one reads only what is sliced.

    Args:
        data: the cases, or a `LabelSet`. It is kept as ``cases``.
        near: a path on the disk to use, since the system's temporary folder is often held in memory.
    """

    def __init__(self, data: Any, transform: Callable[[Any], Example], near: str | Path = ".") -> None:
        self.cases = data
        cases = getattr(data, "cases", data)
        in_memory = all(getattr(case, "array", None) is not None for case in cases)
        examples: list[dict[str, Any]] = []
        held = 0
        file = None
        for example in map(transform, cases) if in_memory else each_result(transform, cases, "Loading"):
            examples.append(dict(example))
            for key, array in example.items():
                held += array.nbytes
                if held > IN_MEMORY and array.nbytes > WORTH_SPILLING:
                    folder = next(path for path in (Path(near), *Path(near).parents) if path.is_dir())
                    file = file or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                    examples[-1][key] = partial(np.memmap, file, array.dtype, "r", file.tell(), array.shape)
                    file.write(np.ascontiguousarray(array).data)
                    file.flush()
        super().__init__(examples)

    def _transform(self, index: int) -> Example:
        return {key: array() if callable(array) else array for key, array in self.data[index].items()}
