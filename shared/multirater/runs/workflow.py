"""Access to the MONAI workflow that is running a bundle."""

from __future__ import annotations

import argparse
import copy
import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from .. import processes
from ..data.structures import read_structures
from ..errors import InputError, one_line_errors
from ..hardware import keep_freed_memory
from ..storage import exclusive
from .settings import NAMED, SHARING, TEXT, check_names, check_value, read_priors, with_literals
from .stored import check_format


def _workflow() -> ConfigWorkflow:
    """MONAI tells a config neither where it lies nor which workflow reads it, so this looks among its callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
    raise InputError("bundle_root: expected a value when a config is parsed outside a MONAI workflow, found none")


def root() -> str:
    """The folder of the bundle whose config is being run."""
    return str(_workflow().config_root_path.resolve().parent)


def resolve(parser: ConfigParser, id: str) -> Any:
    """Build a config item. A user's mistake comes out of the errors that MONAI wraps round it."""
    try:
        return parser.get_parsed_content(id)
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, InputError):
            cause = cause.__cause__
        if isinstance(cause, InputError | OSError):
            raise cause from None
        if isinstance(cause, TypeError | ValueError):
            raise InputError(f"{id}: expected settings that build it, found: {cause}") from error
        raise


def _command_line() -> list[str]:
    return sys.argv[1:] if Path(sys.argv[0]).parts[-3:] == ("monai", "bundle", "__main__.py") else []


def _typed_as_none() -> dict[str, None]:
    """The settings given as ``None`` on the command line, which MONAI drops."""
    words = [part for word in _command_line() for part in word.split("=", 1)]
    return {name[2:]: None for name, value in pairwise(words) if name.startswith("--") and value == "None"}


def _as_typed() -> dict[str, str]:
    """Text settings from the command line itself, before ``2024_01`` became a number and ``#`` a comment."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in TEXT:
        parser.add_argument(*{f"--{name}", f"--{name.replace('_', '-')}"}, dest=name, nargs="?", const="")
    return {name: text for name, text in vars(parser.parse_known_args(_command_line())[0]).items() if text is not None}


class Run:
    """The running workflow's config, with its settings checked against the bundle's files for this kind of run.

    Attributes:
        config: the merged config, with nothing resolved.
        listed: MONAI Label has put its own cases into the config.
    """

    def __init__(self, *files: str) -> None:
        workflow = _workflow()
        self.bundle = Path(root())
        check_format(self.bundle)
        defaults = ConfigParser.load_config_files([workflow.config_root_path / name for name in files]) | SHARING
        workflow.parser.update(_typed_as_none())
        given = SHARING | dict(workflow.parser.get())
        if defaults.keys() - given.keys() and len(files) > 1:
            listed = [str(workflow.config_root_path / name) for name in files]
            raise InputError(f'--config_file: expected "{listed}", found only part of that')
        check_names(given, defaults)
        self.structures = read_structures(with_literals(given.get("structures"), None))
        self.priors = read_priors(with_literals(given.get("priors"), None))
        self.text = {name: str(given[name]) for name in TEXT if given.get(name) is not None} | _as_typed()
        self.config = with_literals({name: item for name, item in given.items() if name != "_meta_"}, defaults)
        self.config |= {name: defaults[name] for name in (*TEXT, *NAMED) if name in defaults}
        self.listed = bool(given.get("train", {}).get("dataset", {}).get("data")) and not self.text.get("output_dir")
        if self.listed:
            self.text |= {"dataset_dir": str(self.bundle), "output_dir": str(self.bundle / "training" / "label")}
        self.meta = given["_meta_"]
        self.fill({})
        for name, default in defaults.items():
            if not isinstance(default, dict | list) and name != "network":
                check_value(name, self[name], default)

    def path(self, name: str) -> Path:
        """A setting that names a file or folder, and must be given."""
        if not self.text.get(name):
            raise InputError(f"--{name}: expected a path, found none")
        return Path(self.text[name]).expanduser()

    def fill(self, values: dict[str, Any]) -> None:
        """Start afresh from `config` with these values in place. MONAI does not look inside paths and tuples."""
        self.parser = ConfigParser(copy.deepcopy(self.config) | {"_meta_": self.meta})
        self.parser.update({name: self.path(name) for name in ("dataset_dir", "output_dir")} | values)

    def __getitem__(self, id: str) -> Any:
        return resolve(self.parser, id)


@contextmanager
def running(*files: str) -> Iterator[Run]:
    """A run in which a user's mistake ends the process with one line."""
    with one_line_errors():
        keep_freed_memory()
        if _command_line():
            gc.freeze()  # MONAI's imports last as long as the process, and each search of them takes 0.3 s
        run = Run(*files)
        with processes.joined(torch.device(run["device"]), *(run.config.pop(name) for name in SHARING)):
            yield run


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, on behalf of all this run's processes."""
    with ExitStack() as stack:
        processes.by_first(stack.enter_context, exclusive(folder))
        yield
