"""The one rule for files: a run records what it wrote, and may replace or remove only that.

The record is a hidden file beside the outputs. It holds each file's SHA-256, so a file that somebody has since edited
or saved over is no longer ours, whatever its name.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from .files import case_folder, json_bytes, write_atomically

RECORD = ".multirater.json"
ANY_CONTENT = "*"  # for a log that keeps growing
Digests = dict[str, list[str]]  # by relative path; two while a file is being replaced


def _read_record(folder: Path) -> dict[str, Digests]:
    """By command. A missing or damaged record vouches for no file."""
    try:
        return {
            command: {name: list(digests) for name, digests in files.items() if _is_below(name)}
            for command, files in json.loads((folder / RECORD).read_bytes()).items()
        }
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _is_below(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _file_digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unchanged(folder: Path, files: Digests) -> set[str]:
    """The recorded files that still have the content that was written."""
    digests = {name: _file_digest(folder / name) for name in files}
    return {name for name, digest in digests.items() if digest and {digest, ANY_CONTENT} & set(files[name])}


def written_in(folder: Path, except_commands: Collection[str] = (), named: str = "") -> set[Path]:
    """The files in and below a folder that its record shows to be unchanged outputs, except some commands'.

    With ``named``, only those whose names end so.
    """
    records = [files for command, files in _read_record(folder).items() if command not in except_commands]
    records = [{name: digests for name, digests in files.items() if name.endswith(named)} for files in records]
    return {folder / name for files in records for name in _unchanged(folder, files)}


@dataclass(frozen=True)
class OutputFolder:
    """A folder that a command writes to.

    Attributes:
        overwrite: the user allows earlier outputs to be replaced. Other files never are.
        inputs: what the command was given to read, which is never replaced either.
    """

    path: Path
    command: str
    overwrite: bool = False
    inputs: Sequence[Path] = ()

    def for_case(self, name: str) -> OutputFolder:
        """The folder of one case, which has a record of its own."""
        return replace(self, path=case_folder(self.path, name))

    def publish(self, files: Mapping[str, bytes], durable: bool = False) -> None:
        """Make these files, in order, the command's whole output here, and remove what is left of an earlier one.

        Nothing is written unless all can be. Results repeat to the byte, so an interrupted command can be given again
        without ``overwrite``.
        """
        recorded = _read_record(self.path).get(self.command, {})
        self._change(files, recorded.keys() - files.keys(), self.overwrite, durable)

    def update(self, files: Mapping[str, bytes], removed: Collection[str] = ()) -> None:
        """Replace or remove some of this run's own files, such as its checkpoint, and leave the others."""
        self._change(files, removed, may_replace=True, durable=True)

    def claim(self, path: Path) -> None:
        """Record a file that a library has just created for this run, and goes on writing."""
        record = _read_record(self.path)
        record.setdefault(self.command, {})[path.relative_to(self.path).as_posix()] = [ANY_CONTENT]
        write_atomically(self.path / RECORD, json_bytes(record))

    def drop_other_cases(self, cases: Iterable[str]) -> None:
        """Remove the outputs of cases that an earlier run on the same inputs had, and this one has not."""
        source = hashlib.sha256(ascii([path.resolve() for path in self.inputs]).encode()).hexdigest()[:16]
        key = f"{self.command} cases of {source}"
        record = _read_record(self.path)
        folders: Digests = {self.for_case(name).path.relative_to(self.path).as_posix(): [] for name in cases}
        for name in record.get(key, {}).keys() - folders.keys():
            replace(self, path=self.path / name).publish({})
        write_atomically(self.path / RECORD, json_bytes(record | {key: folders}))

    def _holds(self, name: str, content: bytes) -> bool:
        path = self.path / name
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content

    def _check(self, name: str, is_ours: bool, may_replace: bool) -> None:
        path = self.path / name
        if path.resolve() in (source.resolve() for source in self.inputs):
            raise InputError(f"{path} is an input, and an output would replace it. Choose another --output_dir.")
        if not is_ours:
            raise InputError(
                f"{path} is in the way of an output, and multirater has no record of writing it as it is now. "
                "Move it, or choose another --output_dir."
            )
        if not may_replace:
            raise InputError(
                f"{path} is from an earlier run with other data or settings. "
                "Choose another --output_dir, or pass --overwrite True."
            )

    def _change(self, files: Mapping[str, bytes], removed: Collection[str], may_replace: bool, durable: bool) -> None:
        files = {name: content for name, content in files.items() if not self._holds(name, content)}
        record = _read_record(self.path)
        touched = {*files, *removed}
        earlier = {name: digests for entry in record.values() for name, digests in entry.items() if name in touched}
        ours = _unchanged(self.path, earlier)
        existing = {name for name in files if (self.path / name).exists() or (self.path / name).is_symlink()}
        for name in sorted(existing | ours):
            self._check(name, name in ours, may_replace)
        if not touched:
            return
        record = {key: {n: d for n, d in entry.items() if n not in touched} for key, entry in record.items()}
        entry = record.setdefault(self.command, {})
        digests = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        entry |= digests | {name: earlier[name] + digests.get(name, []) for name in ours}
        self._write_record(record, durable)  # first, so that a run that is killed still knows its files
        for name in ours - files.keys():
            self._remove(self.path / name)
        for name, content in files.items():
            write_atomically(self.path / name, content, durable)
        if ours:
            record[self.command] = {name: entry[name] for name in entry if name not in touched} | digests
            self._write_record(record, durable)

    def _write_record(self, record: Mapping[str, Digests], durable: bool) -> None:
        if kept := {command: dict(sorted(files.items())) for command, files in record.items() if files}:
            write_atomically(self.path / RECORD, json_bytes(kept), durable)
        else:
            self._remove(self.path / RECORD)

    def _remove(self, path: Path) -> None:
        """Remove a file, and the folders that this leaves empty."""
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.parents[: len(path.relative_to(self.path).parts)]:
                folder.rmdir()
