"""What goes into a packaged bundle. Only what is listed here does, so training's records and results never do."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError, reading
from ...inference.calibration import CALIBRATION
from ...scripts import named_scripts
from ..new_bundle import COPIED, DATA_LICENSE, SOURCES

CARD = "docs/README.md"
TERMS = "docs/data_license.txt"
CONFIGS = ("configs/metadata.json", "configs/inference.json", "configs/logging.conf")
REQUIRED = ("LICENSE", *CONFIGS, "models/model.pt", CARD, TERMS)
OPTIONAL = (*COPIED, CALIBRATION, "configs/train.json", "configs/*.yaml")
PACKAGE = Path(__file__).parents[2]
LARGEST = 25_000_000
LOCAL_PATH = re.compile(r"""(?:^|(?<=[\s'"=(`]))(?:~?/[\w.-]+/[\w.-]|[A-Za-z]:[\\/]\w|\\\\\w+\\)\S*""")
FIGURE = re.compile(r"!\[[^]]*]\(([\w-]+\.(?:png|jpg|svg))\)")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and not value.startswith("$@bundle_root"):
        yield value


def _checked(path: Path, has_backbone: bool) -> bytes:
    content = path.read_bytes()
    if len(content) > LARGEST and not (has_backbone and path.name == "model.pt"):
        raise InputError(f"{path} is above the Model Zoo's limit of {LARGEST:,} bytes. Make it smaller.")
    if path.suffix in (".json", ".yaml", ".conf", ".py", ".md", ".txt"):
        with reading(path):
            texts = _texts(json.loads(content)) if path.suffix == ".json" else [content.decode()]
        if match := LOCAL_PATH.search("\n".join(texts)):
            raise InputError(f"{path} names the local path {match[0]}. Remove it before you share the bundle.")
    return content


def bundle_contents(bundle: Path) -> dict[str, bytes]:
    """By relative path: the bundle's own files and scripts, its card's figures, and a copy of multirater."""
    for path in (bundle / name for name in REQUIRED):
        if not path.is_file() or not path.stat().st_size:
            raise InputError(f"{path} is missing or empty, and the Model Zoo requires it. Add it.")
    figures = [f"docs/{name}" for name in FIGURE.findall((bundle / CARD).read_text("utf-8", "replace"))]
    paths = {path for pattern in (*REQUIRED, *OPTIONAL, *figures) for path in bundle.glob(pattern)}
    has_backbone = b"bundle.PretrainedEncoder" in (bundle / "configs/inference.json").read_bytes()
    visible = [path for path in sorted(paths) if path.name[0] != "."]
    files = {path.relative_to(bundle).as_posix(): _checked(path, has_backbone) for path in visible}
    if DATA_LICENSE.strip() in " ".join(files[TERMS].decode().split()):
        raise InputError(f"{bundle / TERMS} still has its placeholder sentence. Replace that with the data's terms.")
    files |= {name: path.read_bytes() for name, path in named_scripts(bundle).items()}
    sources = [path for pattern in SOURCES for path in PACKAGE.rglob(pattern)]
    return files | {f"multirater/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes() for path in sources}
