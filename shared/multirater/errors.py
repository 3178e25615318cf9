"""A user's mistakes, and how a command ends on one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class InputError(ValueError):
    """A file or setting is not what it must be. The message names it, what was expected and what was found."""


def attempt(function: Callable[[Item], Result], item: Item, *others: type[Exception]) -> Result | Exception:
    """The function's result, or the user's mistake that it met, or an error of the ``others`` kinds."""
    kinds: tuple[type[Exception], ...] = (InputError, *others)
    try:
        return function(item)
    except kinds as error:
        return error


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Name the file when a library cannot read it. Each has its own errors for a damaged one."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: expected a whole image file, found one that cannot be read ({reason})") from error


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the process with one line and no traceback on a mistake, a full disk, a forbidden folder or Ctrl-C."""
    try:
        yield
    except (InputError, OSError) as error:
        raise SystemExit("error: " + " ".join(str(error).splitlines())) from None
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command finishes the job.") from None
