"""A bundle as a folder that runs alone, a reproducible archive, and an entry of ``model_info.json``."""

from __future__ import annotations

import hashlib
import io
import json
import re
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from multirater.errors import InputError
from multirater.system.files import exclusive, json_bytes, write_atomically

from .contents import bundle_contents
from .exports import exports
from .verify import verify

INFO = "model_info.json"


def archive_bytes(name: str, files: Mapping[str, bytes]) -> bytes:
    """One folder, with no trace of when, where or by whom it was packed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(f"{name}/{path}")
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def package(bundle: Path, output: Path, url: str = "", schema: Path | None = None, exported: bool = False) -> Path:
    """Verify a bundle, write it into ``output`` and return its archive. Nothing is written for one that fails.

    Args:
        url: where the archives will be downloaded from.
        exported: also write TorchScript and ONNX files, beside the archive.
    """
    files = bundle_contents(bundle)
    metadata, network = verify(bundle, schema)
    if not re.fullmatch(r"\w[\w.-]*", name := metadata["name"], re.ASCII):
        raise InputError(
            f"{bundle / 'configs/metadata.json'}: expected a name of letters, digits, _ . and -, found {name!r}"
        )
    folder, release = output / name, f"{name}_v{metadata['version']}"
    is_package = (folder / "multirater").is_dir() and not (folder / "training").exists()
    if (folder.exists() and not is_package) or folder.resolve() in (bundle, *bundle.parents):
        raise InputError(
            f"{folder}: expected an earlier package or nothing, found other files; choose another --output_dir"
        )
    beside = {f"{release}_exports/{file}": own for file, own in exports(network, metadata).items()} if exported else {}
    archive = archive_bytes(name, files)
    with exclusive(output):
        shutil.rmtree(folder, ignore_errors=True)
        info = json.loads((output / INFO).read_bytes()) if (output / INFO).exists() else {}
        source = f"{url.rstrip('/')}/{release}.zip" if url else f"{release}.zip"
        info[release] = {"checksum": hashlib.sha1(archive).hexdigest(), "source": source}
        inside = {f"{name}/{path}": content for path, content in reversed(files.items())}
        for path, content in (
            inside | beside | {f"{release}.zip": archive, INFO: json_bytes(dict(sorted(info.items())))}
        ).items():
            write_atomically(output / path, content)
    return output / f"{release}.zip"
