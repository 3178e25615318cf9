"""The one place that looks at the MONAI workflow which is running a config."""

import argparse
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from types import FrameType
from typing import Any

import monai.bundle
from monai.bundle import ConfigWorkflow
from monai.utils import ensure_tuple

from ..errors import InputError, one_line_errors
from .commands import FILES, perform
from .run import Run, overlay_ids
from .settings import TEXT


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _workflow() -> ConfigWorkflow:
    """MONAI tells a config neither where it is nor which workflow reads it, so this looks among its callers."""
    for frame in _callers():
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
    raise InputError("This config is being parsed outside a MONAI workflow. Set its bundle_root.")


def root() -> str:
    """The folder of the bundle whose config is being run."""
    return str(_workflow().config_root_path.resolve().parent)


def _explicit_ids() -> list[str]:
    """What the caller of ``monai.bundle.run`` named, as settings or in overlays."""
    for frame in _callers():
        if frame.f_code is inspect.unwrap(monai.bundle.run).__code__:
            files = ensure_tuple(frame.f_locals["config_file"] or ())
            return [*frame.f_locals["override"], *overlay_ids(map(Path, files))]
    return []


def _command_line() -> list[str]:
    return sys.argv[1:] if Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py") else []


def started_by_label() -> bool:
    """Whether MONAI Label is the caller. For several GPUs it starts a command on a config of its own."""
    in_process = any(frame.f_globals.get("__name__", "").startswith("monailabel.") for frame in _callers())
    return in_process or any("monailabel_train.json" in word for word in _command_line())


def _typed_as_none() -> dict[str, Any]:
    """The settings given as ``None`` on the command line, which MONAI drops."""
    words = [part for word in _command_line() for part in word.split("=", 1)]
    return {name[2:]: None for name, value in pairwise(words) if name.startswith("--") and value == "None"}


def _as_typed() -> dict[str, str]:
    """Text settings from the command line itself, before ``2024_01`` became a number and ``#`` a comment."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in TEXT:
        parser.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"}, dest=name, nargs="?", const="")
    return {name: text for name, text in vars(parser.parse_known_args(_command_line())[0]).items() if text is not None}


def run_in_workflow(command: str, work: Callable[[Run], None] | None = None) -> None:
    """`perform` a command with the running workflow's config. A user's mistake ends the process with one line."""
    with one_line_errors():
        if _command_line():
            gc.freeze()  # MONAI's imports last as long as the process, and each search of them takes 0.3 s
        perform(
            command,
            Run(
                Path(root()), FILES[command], _workflow().parser.get(), _typed_as_none() | _as_typed(), _explicit_ids()
            ),
            work,
        )
