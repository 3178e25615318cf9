"""Bundles' scripts: the code that only one data set or method needs."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from .errors import InputError
from .shipped import BUNDLES


@contextmanager
def bundle_scripts(root: Path) -> Iterator[None]:
    """A block in which ``scripts`` is this bundle's. Another bundle's modules may have the same names."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "scripts"]:
        del sys.modules[name]
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.path.remove(str(root))


def find_script(bundle: Path, module: str) -> Path:
    """A bundle's own script of this name, or else a shipped bundle's."""
    for path in (bundle / "scripts" / f"{module}.py", *BUNDLES.glob(f"*/scripts/{module}.py")):
        if path.is_file():
            return path
    raise InputError(f"{bundle} lacks scripts/{module}.py. Copy it from the bundle that this one was trained from.")


def named_scripts(bundle: Path) -> dict[str, Path]:
    """The files that a bundle's configs name in a `Script`, by their place in a bundle."""
    configs = "".join(path.read_text(encoding="utf-8") for path in bundle.glob("configs/*.json"))
    modules = re.findall(r'bundle\.Script",\s*"name": "(\w+)\.', configs)
    return {f"scripts/{module}.py": find_script(bundle, module) for module in modules}


@cache
def import_script(path: Path) -> Any:
    """A script as a module, whichever bundle ``scripts`` stands for at the time."""
    spec: Any = spec_from_file_location(f"multirater_script_{path.stem}", path)
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Script:
    """A function of a `find_script` script, with some of its arguments. It is imported when it is first called.

    Such scripts may use the package's internals. So a trained bundle finds them in the installed release, and only an
    archive, which has its own copy of the package, holds copies.

    Args:
        name: such as ``lesions.graft``.
    """

    def __init__(self, name: str, bundle_root: str, **arguments: Any) -> None:
        self.module, _, self.function = name.partition(".")
        self.path = find_script(Path(bundle_root), self.module)
        self.arguments = arguments

    def __call__(self, *values: Any) -> Any:
        return getattr(import_script(self.path), self.function)(*values, **self.arguments)
