"""Makes a virtual environment that has this one's torch, and nothing else: ``python tools/share_torch.py FOLDER``.

On Linux torch comes with 4 GB of CUDA libraries, so they are linked rather than installed again.
"""

import sys
import sysconfig
import venv
from importlib.metadata import distributions
from pathlib import Path


def environment_with_torch(folder: Path) -> None:
    """Whatever was in the folder is removed."""
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    source, target = Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    shared = [
        each
        for each in distributions(path=[str(source)])
        if each.name.partition("-")[0] in ("torch", "triton", "nvidia", "cuda")
    ]
    for name in {file.parts[0] for each in shared for file in each.files or ()} - {"..", "__pycache__"}:
        (target / name).symlink_to(source / name)


if __name__ == "__main__":
    environment_with_torch(Path(sys.argv[1]).resolve())
