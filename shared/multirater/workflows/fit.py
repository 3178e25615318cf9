"""Training into an output folder: claiming it, resuming what the same command left there, and finishing."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..io.weights import WEIGHTS
from ..system import processes
from ..system.files import json_bytes
from ..system.outputs import OutputFolder, written_in
from ..training.handlers import CHECKPOINT
from .run import Run, holding

logger = logging.getLogger(__name__)

STATE = "training/run.json"
FOLDS = "training/folds"
ADVICE = "Choose another --output_dir, or pass --overwrite True."


def _state(bundle: Path) -> dict[str, object]:
    return json.loads((bundle / STATE).read_bytes()) if (bundle / STATE).exists() else {}


def is_unfinished(bundle: Path) -> bool:
    """Whether a bundle's training stopped before its last epoch."""
    return not _state(bundle).get("finished", True)


def warn_if_unfinished(bundle: Path) -> bool:
    """Log it if a bundle `is_unfinished`, and return whether it is."""
    if unfinished := is_unfinished(bundle):
        logger.warning("The training of %s did not finish. Give its command again to finish it.", bundle)
    return unfinished


def _check_output(run: Run) -> None:
    output = run.path("output_dir")
    if output.resolve() in (run.bundle, Path(run["bundle_root"]).resolve()):
        raise InputError(f"{output} is the bundle that is being run. Choose another --output_dir for the new one.")
    others = sorted(path.name for path in output.glob("[!.]*") if path.is_file() or any(path.glob("[!.]*")))
    if others and not run["overwrite"] and not _state(output):
        raise InputError(f"{output} is not empty: it holds {others[0]}. {ADVICE}")


def check_output(run: Run) -> None:
    """Refuse, before the data is read, a folder that holds something else."""
    processes.by_first(_check_output, run)


def _signature(run: Run, files: Mapping[str, bytes], data: Iterable[bytes | memoryview]) -> str:
    """The same for two commands only if they have the same settings, code, starting weights and data."""
    digest = hashlib.sha256()
    for name in sorted(name for name in files if name.startswith("scripts/") or name == "configs/train.json"):
        digest.update(files[name])
    if run["finetune"]:
        digest.update((Path(run["bundle_root"]) / WEIGHTS).read_bytes())
    for part in data:
        digest.update(part)
    return digest.hexdigest()


def _state_file(signature: str, finished: bool) -> dict[str, bytes]:
    return {STATE: json_bytes({"signature": signature, "finished": finished})}


def _remove_checkpoints(output: OutputFolder) -> None:
    output.update({}, removed=[CHECKPOINT])
    for fold in output.path.glob(f"{FOLDS}/*"):
        replace(output, path=fold).update({}, removed=[CHECKPOINT, WEIGHTS])


def _claim(run: Run, files: Mapping[str, bytes], data: Iterable[bytes | memoryview]) -> str | None:
    """Make the folder this run's, keeping what the same run left there. Its signature; None if it has finished."""
    output, signature = run.output("train"), _signature(run, files, data)
    state = _state(output.path)
    has_weights = (output.path / WEIGHTS).exists() or any(output.path.glob(f"{FOLDS}/*/{WEIGHTS}"))
    is_same = state.get("signature") == signature
    if is_same and not state["finished"]:
        output.update({name: content for name, content in files.items() if not (output.path / name).exists()})
        return signature
    if is_same and has_weights and not output.overwrite:
        _remove_checkpoints(output)
        return None
    written = written_in(output.path)
    for path in (output.path / WEIGHTS, output.path / CHECKPOINT):
        if path.exists() and path not in written:
            raise InputError(f"multirater has no record of writing {path}. Move it, or choose another --output_dir.")
    if has_weights and not output.overwrite:
        kind = "a finished bundle" if state.get("finished") else "an unfinished run"
        raise InputError(f"{output.path} holds {kind} with other settings, data or starting weights. {ADVICE}")
    for fold in output.path.glob(f"{FOLDS}/*"):
        replace(output, path=fold, overwrite=True).publish({})
    replace(output, overwrite=True).publish(_state_file(signature, finished=False) | dict(files), durable=True)
    return signature


def fit(
    run: Run,
    files: Mapping[str, bytes],
    data: Iterable[bytes | memoryview],
    train: Callable[[], None],
    results: Callable[[], Mapping[str, bytes]],
) -> None:
    """Write a new bundle's files, ``train`` its weights, and add the ``results`` that need them.

    Args:
        data: all that tells this run's data from other data.
    """
    output = run.output("train")

    def finish(signature: str) -> None:
        output.update(dict(results()) | _state_file(signature, finished=True))
        _remove_checkpoints(output)

    with holding(output.path):
        if (signature := processes.by_first(_claim, run, files, data)) is None:
            logger.info("%s is already trained with these settings and data", output.path)
            return
        train()
        processes.by_first(finish, signature)
    logger.info("The new bundle is in %s", output.path)
