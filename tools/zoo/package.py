"""A bundle as a folder that runs alone, a reproducible archive, and an entry of ``model_info.json``."""

from __future__ import annotations

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from multirater.errors import InputError, reading
from multirater.system.files import exclusive, json_bytes
from multirater.system.outputs import OutputFolder, written_in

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
    if folder.resolve() in (bundle.resolve(), *bundle.resolve().parents):
        raise InputError(f"The package {folder} would be written over its own bundle. Choose another --output_dir.")
    archive = archive_bytes(name, files)
    outputs = {f"{name}/{path}": content for path, content in files.items()}
    if exported:
        outputs |= {f"{release}_exports/{path}": content for path, content in exports(network, files).items()}
    with exclusive(output):
        with reading(output / INFO):
            info = dict(json.loads((output / INFO).read_bytes())) if (output / INFO).exists() else {}
        source = f"{url.rstrip('/')}/{release}.zip" if url else f"{release}.zip"
        info[release] = {"checksum": hashlib.sha1(archive).hexdigest(), "source": source}
        outputs |= {f"{release}.zip": archive, INFO: json_bytes(dict(sorted(info.items())))}
        earlier = {path.relative_to(output).as_posix() for path in written_in(output)}
        stale = {path for path in earlier - outputs.keys() if path.startswith((f"{name}/", f"{release}_exports/"))}
        OutputFolder(output, "package").update(outputs, removed=stale)
    return output / f"{release}.zip"
