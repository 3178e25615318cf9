"""Copies bundles into a working folder, and serves them through MONAI Label."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

import multirater
from multirater.errors import InputError, one_line_errors
from multirater.shipped import find_bundle
from multirater.system.files import write_atomically

MAIN = b'''from monailabel.interfaces.app import MONAILabelApp

from label_app.app import MultiRaterApp


class App(MultiRaterApp, MONAILabelApp):
    """MONAI Label looks here for a direct subclass."""
'''


def _copy(bundle: Path, work: Path) -> None:
    """The first version of a model. Later starts go on from its latest one."""
    if not (first := work / "model" / bundle.name / "0").exists():
        shutil.copytree(
            bundle,
            partial := first.with_name(".partial"),
            ignore=shutil.ignore_patterns("training", "multirater"),
            dirs_exist_ok=True,
        )
        partial.rename(first)


def main() -> None:
    """Read the command line, and become the server."""
    parser = argparse.ArgumentParser(prog="make label", description=__doc__)
    parser.add_argument("--studies", type=Path, required=True, help="a folder of images; labels are saved below it")
    parser.add_argument(
        "--bundles", nargs="+", required=True, help="names or folders; the first chooses the next image"
    )
    parser.add_argument(
        "--work_dir", type=Path, default=Path("label_work"), help="for the copies; default: %(default)s"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s. There is no authentication")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    arguments = parser.parse_args()
    bundles, work = list(map(find_bundle, arguments.bundles)), arguments.work_dir.resolve()
    if not arguments.studies.is_dir():
        raise InputError(f"{arguments.studies}: expected a folder of images, found none")
    if len({bundle.name for bundle in bundles}) < len(bundles):
        raise InputError(f"--bundles: expected folders of different names, found {[bundle.name for bundle in bundles]}")
    if (work / "main.py").exists() and (work / "main.py").read_bytes() != MAIN:
        raise InputError(f"{work}: expected a folder for this app, found another main.py; choose another --work_dir")
    for bundle in bundles:
        _copy(bundle, work)
    write_atomically(work / "main.py", MAIN)
    paths = [Path(__file__).resolve().parents[1], Path(multirater.__file__).resolve().parents[1]]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "MONAI_LABEL_SESSION_PATH": str(work / "sessions"),
    }
    command = [
        sys.executable,
        "-m",
        "monailabel.main",
        "start_server",
        "--app",
        str(work),
        "--studies",
        str(arguments.studies),
    ]
    command += [
        "--host",
        arguments.host,
        "--port",
        str(arguments.port),
        "--conf",
        "models",
        "/".join(b.name for b in bundles),
    ]
    os.execve(sys.executable, command, environment)


if __name__ == "__main__":
    with one_line_errors():
        main()
