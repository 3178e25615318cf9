"""Safe file names, atomic writes and folder locks."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError

LOCK = ".multirater.lock"
UNSAFE = re.compile(r'[\x00-\x1f/\\<>:"|?*]|^\.+$' if os.name == "nt" else r"[\x00-\x1f/\\]|^\.+$")


def file_name(text: str) -> str:
    """A user's name for something as one component of a path, with what would leave the folder percent-encoded."""
    return UNSAFE.sub(lambda match: "".join(f"%{ord(character):02X}" for character in match[0]), text) or "%00"


def case_folder(root: Path, case: str) -> Path:
    """Where a case's files go: always below the root."""
    return root.joinpath(*map(file_name, case.split("/")))


def json_bytes(content: Any) -> bytes:
    """Indented JSON."""
    return (json.dumps(content, indent=2) + "\n").encode()


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """Replace a file in one step. ``durable`` also guards against a loss of power, for what is costly to remake."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".multirater.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create a folder, and keep other runs out of it for the block."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=0):
            try:
                yield
            finally:
                with suppress(PermissionError):  # on Windows, releasing the lock removes it
                    (folder / LOCK).unlink(missing_ok=True)
    except Timeout as error:
        raise InputError(f"{folder} is in use by another run. Wait for it, or choose another --output_dir.") from error
