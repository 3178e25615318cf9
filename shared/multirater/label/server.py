"""Starting MONAI Label with our app, on copies of some bundles."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, listed
from ..migration import current_format
from ..system.outputs import OutputFolder
from ..workflows.fit import warn_if_unfinished
from ..workflows.model import open_bundle

MAIN = b"from multirater.label.app import MultiRaterApp\n"  # Label looks for the app in a main.py


def serve(studies: Path, bundles: Sequence[Path], work_dir: Path, host: str, port: int) -> None:
    """Become the server. A bundle is copied to ``work_dir`` once, and later starts go on from its served version."""
    names = [bundle.name for bundle in bundles]
    if not studies.is_dir():
        raise InputError(f"{studies} is no folder. Give --studies a folder of images.")
    if len(set(names)) < len(names):
        raise InputError(f"Two of the bundles {listed(names)} have the same name. Rename one's folder.")
    for bundle in bundles:
        first = work_dir / "model" / bundle.name / "0"
        if not first.exists():
            open_bundle(bundle)  # so that weights which do not fit are refused, and never copied
            warn_if_unfinished(bundle)
            partial = first.with_name(".partial")
            skipped = shutil.ignore_patterns("training", "multirater")
            shutil.copytree(current_format(bundle), partial, ignore=skipped, dirs_exist_ok=True)
            partial.rename(first)
    OutputFolder(work_dir / "app", "label", overwrite=True).publish({"main.py": MAIN})
    command = [sys.executable, "-m", "monailabel.main", "start_server", "--host", host, "--port", str(port)]
    command += ["--app", str(work_dir / "app"), "--studies", str(studies), "--conf", "models", "/".join(names)]
    os.execve(sys.executable, command, os.environ | {"MONAI_LABEL_SESSION_PATH": str(work_dir.resolve() / "sessions")})
