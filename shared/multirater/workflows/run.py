"""One run of a bundle: its checked settings, and the config items that they build."""

import copy
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from ..data.cases import Case
from ..data.layouts.datalist import from_lists
from ..data.settings import DataSettings, texts
from ..errors import InputError, nearest, one_line, refusing, root_cause
from ..migration import current_format
from ..planning.class_plan import ClassPlan
from ..planning.stored import load_plan
from ..scripts import bundle_scripts
from ..system import processes
from ..system.devices import keep_freed_memory
from ..system.files import exclusive
from ..system.outputs import OutputFolder
from ..templates import CONFIGS
from .settings import COMMON, TEXT, USER_TEXT, check_names, check_value, read_priors, referred_to, with_literals

LISTS = {"train#dataset#data": "train", "validate#dataset#data": "val", "dataset#data": None}
ALIASES = {"spacing": "plan#spacing", "patch": "augmentation#patch"}


def resolve(parser: ConfigParser, id: str) -> Any:
    """Build a config item. A user's mistake comes out of the errors that MONAI wraps around it."""
    try:
        return parser.get_parsed_content(id)
    except (RuntimeError, ValueError, KeyError, ImportError) as error:
        if isinstance(cause := root_cause(error), InputError | OSError):
            raise cause from None
        if isinstance(cause, TypeError | ValueError | KeyError | ImportError | NameError):
            raise InputError(f"{id} cannot be built ({one_line(cause)}). Correct its settings.") from error
        raise


def read_configs(bundle: Path, files: Sequence[str | Path]) -> dict[str, Any]:
    """Config files merged as MONAI merges them. A bare name is one of the bundle's own."""
    paths = [bundle / "configs" / file if isinstance(file, str) else file for file in files]
    with refusing(f"{paths[-1]} cannot be merged into the config", "Correct it."):
        return ConfigParser.load_config_files(list(map(str, paths)))


def overlay_ids(files: Iterable[Path]) -> list[str]:
    """What some config files set, but for a bundle's standard ones."""
    overlays = (file for file in files if file.name not in (f"{name}.json" for name in CONFIGS))
    return [key for file in overlays for key in ConfigParser.load_config_file(file)]


def _text(item: Any) -> str:
    return json.dumps(item, default=repr, sort_keys=True).replace("::", "#")  # MONAI respells references as it parses


def _changes(config: Mapping[str, Any], base: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The overrides that turn one config into another."""
    for key, item in config.items():
        if isinstance(item, dict) and isinstance(base.get(key), dict) and base[key].keys() <= item.keys():
            yield from _changes(item, base[key], f"{prefix}{key}#")
        elif key not in base or _text(item) != _text(base[key]):
            yield prefix + key, item


class Run:
    """A bundle's config with a user's overrides, checked against the bundle's own files for this kind of run.

    Args:
        root: the bundle's folder, in any format.
        files: the names of those files.
        merged: the config with the user's overlays, if there are any.
        settings: further overrides, by id.
        explicit: the ids that the user named, which count as given even where they repeat the bundle's value.

    Attributes:
        bundle: the bundle in the current format.
        config: with nothing resolved, and none of the user's paths and names.
        lists: by split, the entries that were given in place of a dataset's empty ``data``.
        stored_plan: as the bundle has it, without overrides.
    """

    def __init__(
        self,
        root: Path,
        files: Sequence[str],
        merged: Mapping[str, Any],
        settings: Mapping[str, Any],
        explicit: Iterable[str] = (),
    ) -> None:
        self.started_at = time.monotonic()
        self.explicit = {ALIASES.get(key, key.replace("::", "#").lstrip("+")) for key in (*explicit, *settings)}
        self.root = root
        self.bundle = current_format(root)
        self.stored_plan = load_plan(self.bundle)
        self.classifies = isinstance(self.stored_plan, ClassPlan)
        self.defaults = COMMON | read_configs(self.bundle, files)
        parser = ConfigParser(copy.deepcopy(self.defaults))
        for key, item in [*_changes(merged, read_configs(root, files)), *settings.items()]:
            try:
                parser[ALIASES.get(key, key)] = item
            except (LookupError, TypeError, ValueError):
                names = [name for name, default in self.defaults.items() if isinstance(default, dict)]
                raise InputError(
                    f"--{key} is in no part of this run. Did you mean one in {nearest(key, names)}?"
                ) from None
        given = parser.get()
        self.meta = given.pop("_meta_", {})
        check_names(given, self.defaults)
        self.text = {name: str(given[name]) for name in TEXT if given.get(name) not in (None, "")}
        literal = with_literals(given, self.defaults)
        self.priors = read_priors(literal.get("priors"))
        self.predict_raters = texts(literal.get("predict_raters") or ())
        self.config = literal | {name: self.defaults[name] for name in USER_TEXT if name in self.defaults}
        if not self.is_given("bundle_root"):
            self.config["bundle_root"] = str(root)
        self.lists = self._take_lists()
        self.fill({})
        for name, default in self.defaults.items():
            if not isinstance(default, dict | list) and name not in ("network", *USER_TEXT):
                check_value(name, self[name], default)
        self.data_settings = DataSettings.from_values({k: literal[k] if k in USER_TEXT else self[k] for k in COMMON})

    def _take_lists(self) -> dict[str | None, Any]:
        """Take the user's lists of cases out of the config, with whatever only they referred to."""
        parser, lists = ConfigParser(copy.deepcopy(self.config) | self.text), {}
        for key, split in LISTS.items():
            if parser.get(key):
                lists[split] = resolve(parser, key)
                ConfigParser(self.config)[key] = []
        while unused := self.config.keys() - {*self.defaults, *referred_to(self.config), "initialize", "finalize"}:
            self.config = {name: item for name, item in self.config.items() if name not in unused}
        return lists

    def is_given(self, id: str) -> bool:
        """Whether the user has set an item, by itself or with the component that holds it."""
        if id in self.explicit or any(id.startswith(f"{key}#") for key in self.explicit - {"plan"}):
            return True
        item = ConfigParser(self.config).get(id)
        return item is not None and _text(item) != _text(ConfigParser(self.defaults).get(id))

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
        """The plan with any overrides, and without its check of Hounsfield units if this run assumes them."""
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
        """A block with the bundle's scripts, in which any other processes of ``torchrun`` take part."""
        keep_freed_memory()
        device = torch.device(self["device"])
        with bundle_scripts(self.bundle), processes.joined(device, self["backend"], self["timeout_minutes"]):
            yield


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder, on behalf of all this run's processes."""
    with ExitStack() as stack:
        processes.by_first(stack.enter_context, exclusive(folder))
        yield
