"""What goes into a packaged bundle. Only what is listed here does, so training's records and results never do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import multirater
from multirater.errors import InputError
from multirater.workflows.fit import is_unfinished
from multirater.workflows.new_bundle import DATA_LICENSE

REQUIRED = (
    "LICENSE",
    "configs/metadata.json",
    "configs/inference.json",
    "configs/logging.conf",
    "models/model.pt",
    "docs/README.md",
    "docs/data_license.txt",
)
OPTIONAL = (
    "configs/train.json",
    "configs/evaluate.json",
    "configs/multi_gpu_train.json",
    "configs/*.yaml",
    "scripts/*.py",
)
PACKAGE = Path(multirater.__file__).parent
LARGEST = 25_000_000
LOCAL_PATH = re.compile(r"""(?:^|(?<=[\s'"=(`]))(?:~?/[\w.-]+/[\w.-]|[A-Za-z]:[\\/]\w|\\\\\w+\\)\S*""")
PICTURE = re.compile(r"!\[[^]]*]\(([\w-]+\.(?:png|jpg|svg))\)")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and not value.startswith("$@bundle_root"):
        yield value


def _check(bundle: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        if len(content) > LARGEST:
            raise InputError(f"{bundle / name}: expected at most {LARGEST:,} bytes, found {len(content):,}")
        if not name.endswith((".json", ".yaml", ".conf", ".py", ".md", ".txt")):
            continue
        try:
            texts = list(_texts(json.loads(content))) if name.endswith(".json") else [content.decode()]
        except ValueError as error:
            raise InputError(f"{bundle / name}: expected UTF-8 text that parses, found: {error}") from error
        for match in filter(None, map(LOCAL_PATH.search, texts)):
            raise InputError(f"{bundle / name}: expected no path of this machine, found {match[0]}")


def bundle_contents(bundle: Path) -> dict[str, bytes]:
    """The bundle's own files, the pictures that its card shows, and a copy of multirater."""
    if is_unfinished(bundle):
        raise InputError(f"The training of {bundle} did not finish. Give its command again to finish it.")
    for name in REQUIRED:
        if not (bundle / name).is_file() or not (bundle / name).stat().st_size:
            raise InputError(f"{bundle / name}: expected a file that the Model Zoo requires, found none")
    pictures = [f"docs/{name}" for name in PICTURE.findall((bundle / "docs/README.md").read_text("utf-8", "replace"))]
    paths = [path for pattern in (*REQUIRED, *OPTIONAL, *pictures) for path in bundle.glob(pattern)]
    files = {path.relative_to(bundle).as_posix(): path.read_bytes() for path in paths if path.name[0] != "."}
    _check(bundle, files)
    if " ".join(DATA_LICENSE.split()) in " ".join(files["docs/data_license.txt"].decode().split()):
        raise InputError(
            f"{bundle / 'docs/data_license.txt'} still has its placeholder sentence. "
            "Replace that with the training data's source, terms and raters."
        )
    sources = [path for pattern in ("*.py", "*.html", "py.typed") for path in PACKAGE.rglob(pattern)]
    return dict(
        sorted(
            (
                files | {f"multirater/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes() for path in sources}
            ).items()
        )
    )
