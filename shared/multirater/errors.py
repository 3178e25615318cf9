"""A user's mistakes, and how a command ends on one."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or setting is not what it must be. The message names it, what was expected and what was found."""


@contextmanager
def one_line_errors() -> Iterator[None]:
    """End the process with one line and no traceback on a mistake, a full disk, a forbidden folder or Ctrl-C."""
    try:
        yield
    except (InputError, OSError) as error:
        raise SystemExit("error: " + " ".join(str(error).splitlines())) from None
    except KeyboardInterrupt:
        raise SystemExit("Interrupted. The same command finishes the job.") from None
