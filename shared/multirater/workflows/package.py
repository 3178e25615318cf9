"""A bundle as a folder that runs alone, a reproducible archive, and an entry of ``model_info.json``."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError, reading
from ..migration import current_format
from ..system.files import exclusive, json_bytes
from ..system.outputs import OutputFolder, written_in
from .fit import is_unfinished
from .packaging.contents import bundle_contents
from .packaging.exports import export_files
from .packaging.verify import check_metadata, verified_network

INFO = "model_info.json"


def _archive(files: Mapping[str, bytes]) -> bytes:
    """A zip file with no trace of when, where or by whom it was packed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            entry = zipfile.ZipInfo(path)
            entry.create_system = 3  # Unix
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def package(bundle: Path, output: Path, url: str = "", schema: Path | None = None, exports: bool = False) -> Path:
    """Verify a bundle, write it into ``output`` and return its archive. Nothing is written for one that fails.

    Args:
        url: where the archives will be downloaded from.
        schema: a copy of MONAI's metadata schema, to check against as well.
        exports: also write TorchScript and ONNX files, beside the archive.
    """
    if is_unfinished(bundle):
        raise InputError(f"The training of {bundle} did not finish. Give its command again to finish it.")
    current = current_format(bundle)
    files = bundle_contents(current)
    metadata = check_metadata(current / "configs/metadata.json", schema)
    network = verified_network(current)
    name = metadata["name"]
    release = f"{name}_v{metadata['version']}"
    if bundle.resolve().is_relative_to((output / name).resolve()):
        raise InputError(f"The package {output / name} would be written over its bundle. Choose another --output_dir.")
    outputs = {f"{name}/{path}": content for path, content in files.items()}
    archive = _archive(outputs)
    if exports:
        outputs |= {f"{release}_exports/{path}": content for path, content in export_files(network, files).items()}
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
