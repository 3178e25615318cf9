"""Training into an output folder: claiming it, resuming what the same command left there, and finishing."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import processes
from ..errors import InputError
from ..storage import json_bytes, write_whole
from ..training.handlers import CHECKPOINT, EVENTS
from ..weights import WEIGHTS
from .workflow import Run, holding

logger = logging.getLogger(__name__)

RECORD = Path("training/run.json")
CONFIG = "configs/train.json"
ADVICE = "choose another --output_dir or pass --overwrite True"

Data = Callable[[], Iterable[bytes | memoryview]]


def _check_output(run: Run) -> None:
    output = run.path("output_dir")
    if output.resolve() in (run.bundle, Path(run["bundle_root"]).resolve()):
        raise InputError(f"{output}: expected a folder for the new bundle, found the bundle that is being run")
    others = sorted(path.name for path in output.glob("[!.]*") if path.is_file() or any(path.glob("[!.]*")))
    if others and not run["overwrite"] and not (output / RECORD).exists():
        raise InputError(f"{output}: expected an empty folder or an unfinished run, found {others[0]}; {ADVICE}")


def check_output(run: Run) -> None:
    """Refuse, before the data is read, a folder that holds something else."""
    processes.by_first(_check_output, run)


def _signature(config: bytes, finetune: bool, data: Data) -> str:
    """The same for two commands only if they have the same settings and data."""
    digest = hashlib.sha256(config + bytes([finetune]))
    for part in data():
        digest.update(part)
    return digest.hexdigest()


def _is_part(earlier: Any, later: Any) -> bool:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return all(key in later and _is_part(value, later[key]) for key, value in earlier.items())
    return bool(earlier == later)


def _earlier_signature(output: Path, config: bytes, finetune: bool, data: Data) -> str | None:
    """What this command's signature was under an earlier release, whose config had fewer entries."""
    stored = (output / CONFIG).read_bytes() if (output / CONFIG).exists() else config
    fits = stored != config and _is_part(json.loads(stored), json.loads(config))
    return _signature(stored, finetune, data) if fits else None


def _record(output: Path, signature: str, finished: bool) -> None:
    write_whole(output / RECORD, json_bytes({"signature": signature, "finished": finished}), durable=True)


def _claim(run: Run, files: Mapping[str, bytes], data: Data) -> str | None:
    """Make the folder this run's, keeping what the same run left there. Its signature; None if it has finished."""
    output, overwrite = run.path("output_dir"), run["overwrite"]
    signature = _signature(files[CONFIG], run["finetune"], data)
    record = json.loads((output / RECORD).read_bytes()) if (output / RECORD).exists() else {}
    same = record and record["signature"] in (
        signature,
        _earlier_signature(output, files[CONFIG], run["finetune"], data),
    )
    if same and record["finished"] and not overwrite:
        (output / CHECKPOINT).unlink(missing_ok=True)
        return None
    if not same or record["finished"]:
        if record and (output / WEIGHTS).exists() and not overwrite:
            found = "a finished bundle" if record["finished"] else "an unfinished run"
            raise InputError(f"{output}: expected an empty folder, found {found} with other settings or data; {ADVICE}")
        for stale in (CHECKPOINT, WEIGHTS):
            (output / stale).unlink(missing_ok=True)
        shutil.rmtree(output / EVENTS, ignore_errors=True)
    _record(output, signature, finished=False)
    _write(output, files)
    return signature


def _write(output: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_whole(output / name, content)


def fit(run: Run, files: Mapping[str, bytes], data: Data, results: Callable[[], Mapping[str, bytes]] = dict) -> None:
    """Write a new bundle's files, train its weights, and add the ``results`` that need them.

    Args:
        data: yields all that tells this run's data from other data.
    """
    output, trainer = run.path("output_dir"), run["train#trainer"]

    def finish(signature: str) -> None:
        _write(output, results())
        _record(output, signature, finished=True)
        (output / CHECKPOINT).unlink()

    with holding(output):
        if (signature := processes.by_first(_claim, run, files, data)) is None:
            logger.info("%s is already trained with these settings and data", output)
            return
        trainer.run()
        processes.by_first(finish, signature)
    logger.info("The new bundle is in %s", output)
