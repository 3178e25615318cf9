"""What a request may ask for, and the reply to one that asks for something else."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..errors import InputError, listed
from ..io.names import plain_name
from ..planning.plan import Plan
from ..planning.stored import escape, unescape

logger = logging.getLogger(__name__)

Request = dict[str, Any]

SCALES = {"probability": 255, "disagreement": 1020, "epistemic": 1020}  # viewers cast to 8 bits
CONSENSUS = "consensus"
MY_STYLE = "my_style"
RATER = "rater_"
ALL = "all"
DEFAULT = "default"
MOST_LISTED = 2000


@contextmanager
def bad_request() -> Iterator[None]:
    """Answer a user's mistake with the status 400 and its message. Label would say only "Internal Server Error"."""
    try:
        yield
    except InputError as error:
        from fastapi import HTTPException  # only Label's environment has it

        logger.warning("%s", error)
        raise HTTPException(400, str(error)) from error


def option(request: Request, name: str, default: str = "") -> str:
    """An option as text. A drop-down arrives whole when nothing was chosen."""
    value = request.get(name)
    value = next(iter(value), None) if isinstance(value, list) else value
    return default if value in (None, "") else str(value)


def is_set(request: Request, name: str) -> bool:
    """Whether a switch is on."""
    return option(request, name).lower() == "true"


def chosen(request: Request, name: str, choices: Sequence[str]) -> str:
    """The choice that an option names, as it is or as a config spells it; by default, the first."""
    wanted = option(request, name, choices[0])
    for choice in choices:
        if wanted in (choice, escape(choice)):
            return choice
    raise InputError(f"There is no {name} called {wanted!r}. Choose one of {listed(choices, MOST_LISTED)}.")


def known_as(annotator: str, raters: Sequence[str]) -> str | None:
    """The rater who has an annotator's name, whatever its case and spacing."""
    if annotator in raters:
        return annotator
    name = plain_name(annotator)
    return next((rater for rater in raters if plain_name(rater) == name), None)


def named_raters(plan: Plan, network: Any = None) -> Sequence[str]:
    """Those whose own masks can be predicted."""
    return plan.raters if (network.named if network else not plan.anonymous) else ()


def maps(plan: Plan, network: Any = None) -> list[str]:
    """All values of ``map`` but the anonymous hypotheses."""
    raters = [RATER + rater for rater in named_raters(plan, network)]
    truth = ["truth"] if network and network.has_truth else []
    return [CONSENSUS, *truth, *SCALES, *([MY_STYLE] if raters else []), *raters]


def map_choices(plan: Plan, network: Any = None) -> list[str]:
    """A viewer's drop-down for ``map``."""
    return list(map(escape, maps(plan, network)))


def structure_choices(plan: Plan) -> list[str]:
    """A viewer's drop-down for ``structure``."""
    return [ALL, *map(escape, plan.structures)]


def wanted_rater(request: Request, raters: Sequence[str]) -> str | None:
    """Whose style is asked for: by ``rater``, by the map ``rater_<name>``, or by ``my_style`` and the ``client_id``."""
    wanted_map = option(request, "map", CONSENSUS)
    name = option(request, "rater")
    if name and wanted_map not in (CONSENSUS, MY_STYLE):
        raise InputError(f"The request has both the rater {name!r} and the map {wanted_map!r}. Give only one.")
    if wanted_map.startswith(RATER):
        name = wanted_map.removeprefix(RATER)
    elif wanted_map == MY_STYLE:
        name = name or option(request, "client_id")
    elif not name:
        return None
    if not raters:
        raise InputError("This model has no named raters. Ask for the map consensus, or for hypothesis_0 and so on.")
    if rater := known_as(name, raters) or known_as(unescape(name), raters):
        return rater
    choices = listed((RATER + rater for rater in raters), MOST_LISTED)
    raise InputError(f"The model has no rater called {name!r}. Train on their labels, or ask for consensus, {choices}.")
