"""A user's mistakes, and how a command ends on one."""

import difflib
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

logger = logging.getLogger(__name__)


class InputError(ValueError):
    """A file or setting is wrong. The message names it, says what is wrong, and ends with what to do."""


def listed(names: Iterable[object], most: int = 10) -> str:
    """Names for a message, such as ``a, b and 3 more``, or ``none``."""
    texts = list(map(str, names))
    if len(texts) > most:
        return f"{', '.join(texts[:most])} and {len(texts) - most} more"
    return ", ".join(texts) or "none"


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that is most like a misspelt one."""
    return difflib.get_close_matches(name, list(known), n=1, cutoff=0)[0]


def one_line(error: BaseException) -> str:
    """The start of a library's message."""
    return " ".join(str(error).split())[:240] or type(error).__name__


def root_cause(error: BaseException) -> BaseException:
    """The error inside those that MONAI wraps around it. It stops at an `InputError`."""
    while error.__cause__ and not isinstance(error, InputError):
        error = error.__cause__
    return error


def attempt[Item, Result](
    function: Callable[[Item], Result], item: Item, *others: type[Exception]
) -> Result | Exception:
    """The function's result, or the `InputError` (or error of the ``others`` kinds) that it raised."""
    kinds: tuple[type[Exception], ...] = (InputError, *others)
    try:
        return function(item)
    except kinds as error:
        return error


def raise_faults(faults: Iterable[object]) -> None:
    """Raise the first of some faults as an `InputError`, after logging the others. No fault raises nothing."""
    messages = list(map(str, faults))
    for message in messages[1:]:
        logger.error("%s", message)
    if len(messages) > 1:
        raise InputError(f"{len(messages)} faults; the others are above. {messages[0]}")
    if messages:
        raise InputError(messages[0])


@contextmanager
def refusing(fault: str, advice: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's error of these kinds, or of any, into ``fault (its reason). advice``."""
    try:
        yield
    except InputError:
        raise
    except kinds or Exception as error:  # noqa: B030
        raise InputError(f"{fault} ({one_line(root_cause(error))}). {advice}") from error


def reading(path: object) -> AbstractContextManager[None]:
    """Name the file when a library cannot read it. Each library has its own errors for a damaged one."""
    return refusing(f"{path} cannot be read", "Replace it with a whole copy.")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the process with one line and no traceback on a mistake, a full disk, a forbidden folder or Ctrl-C."""
    try:
        yield
    except (InputError, OSError) as error:
        raise SystemExit("error: " + " ".join(str(error).splitlines())) from None
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command finishes the job.") from None
