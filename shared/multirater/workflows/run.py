"""One run of a bundle: its checked settings, and the config items that they build."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from ..data.cases import Case
from ..data.layouts.datalist import from_lists
from ..data.settings import DataSettings
from ..errors import InputError
from ..planning.stored import check_format
from ..system import processes
from ..system.devices import keep_freed_memory
from ..system.files import exclusive
from ..system.outputs import OutputFolder
from .settings import COMMON, TEXT, USER_TEXT, check_names, check_value, read_priors, referred_to, with_literals

LISTS = {"train#dataset#data": "train", "validate#dataset#data": "val", "dataset#data": None}


def resolve(parser: ConfigParser, id: str) -> Any:
    """Build a config item. A user's mistake comes out of the errors that MONAI wraps around it."""
    try:
        return parser.get_parsed_content(id)
    except RuntimeError as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, InputError):
            cause = cause.__cause__
        if isinstance(cause, InputError | OSError):
            raise cause from None
        if isinstance(cause, TypeError | ValueError):
            raise InputError(f"{id} cannot be built ({cause}). Correct its settings.") from error
        raise


class Run:
    """A bundle's config with a user's overrides, checked against the bundle's own files for this kind of run.

    Args:
        files: the names of those files.
        given: the merged config.
        text: paths and names as they were typed, where MONAI's command line has read them as something else.

    Attributes:
        config: the merged config, with nothing resolved and none of the user's paths and names.
        lists: by split, the entries that were given in place of a dataset's empty ``data``.
    """

    def __init__(self, bundle: Path, files: Sequence[str], given: Mapping[str, Any], text: Mapping[str, str]) -> None:
        check_format(bundle)
        self.bundle = bundle
        paths = [str(bundle / "configs" / name) for name in files]
        defaults = COMMON | ConfigParser.load_config_files(paths)
        given = COMMON | dict(given)
        if defaults.keys() - given.keys() and len(files) > 1:
            raise InputError(f'--config_file lacks a part of this run\'s config. Give "{paths}".')
        check_names(given, defaults)
        self.meta = given.pop("_meta_", {})
        self.text = {name: str(given[name]) for name in TEXT if given.get(name) not in (None, "")} | dict(text)
        literal = with_literals(given, defaults)
        self.priors = read_priors(literal.get("priors"))
        self.config = literal | {name: defaults[name] for name in USER_TEXT if name in defaults}
        self.lists = self._take_lists(defaults)
        self.fill({})
        for name, default in defaults.items():
            if not isinstance(default, dict | list) and name not in ("network", *USER_TEXT):
                check_value(name, self[name], default)
        self.data_settings = DataSettings.from_values({k: literal[k] if k in USER_TEXT else self[k] for k in COMMON})

    def _take_lists(self, defaults: Mapping[str, Any]) -> dict[str | None, Any]:
        """Take the user's lists of cases out of the config, with whatever only they referred to."""
        parser, lists = ConfigParser(copy.deepcopy(self.config) | self.text), {}
        for key, split in LISTS.items():
            if parser.get(key):
                lists[split] = resolve(parser, key)
                ConfigParser(self.config)[key] = []
        while unused := self.config.keys() - defaults.keys() - referred_to(self.config) - {"initialize", "finalize"}:
            self.config = {name: item for name, item in self.config.items() if name not in unused}
        return lists

    def listed_cases(self) -> list[Case]:
        """The cases of `lists`. Their paths count from ``dataset_dir`` if it is given."""
        folder = Path(self.text.get("dataset_dir", ".")).expanduser().absolute()
        return from_lists(self.lists, folder / "list", "The list of cases in the config")

    def path(self, name: str) -> Path:
        """A setting that names a file or folder, and must be given."""
        if not self.text.get(name):
            raise InputError(f"--{name} is missing. Give it a path.")
        return Path(self.text[name]).expanduser()

    def output(self, command: str) -> OutputFolder:
        """The folder that this run writes to."""
        inputs = [self.path("dataset_dir")] if self.text.get("dataset_dir") else []
        return OutputFolder(self.path("output_dir"), command, self["overwrite"], inputs)

    def plan(self) -> Any:
        """The bundle's plan, without its check of Hounsfield units if this run assumes them."""
        return replace(self["plan"], assume_hounsfield=True) if self["assume_hounsfield"] else self["plan"]

    def fill(self, values: Mapping[str, Any]) -> None:
        """Start afresh from `config` with these values in place. MONAI does not look inside paths and tuples."""
        self.parser = ConfigParser(copy.deepcopy(self.config) | {"_meta_": self.meta})
        self.parser.update({name: self.path(name) for name in ("dataset_dir", "output_dir") if self.text.get(name)})
        self.parser.update(dict(values))

    def __getitem__(self, id: str) -> Any:
        return resolve(self.parser, id)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Meet the other processes of ``torchrun``, if there are any, for the block."""
        keep_freed_memory()
        with processes.joined(torch.device(self["device"]), self["backend"], self["timeout_minutes"]):
            yield


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, on behalf of all this run's processes."""
    with ExitStack() as stack:
        processes.by_first(stack.enter_context, exclusive(folder))
        yield
