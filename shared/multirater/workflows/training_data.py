"""What reading and planning hand to training, and how planned values enter the config."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from monai.bundle import ComponentLocator, ConfigParser
from monai.utils import instantiate

from ..data.cases import Case
from ..errors import InputError, refusing
from ..planning.stored import with_overrides
from ..system.devices import reduced_precision
from .run import Run
from .team import Team


@dataclass(frozen=True)
class TrainingData:
    """A data set, read and planned for.

    Attributes:
        cases: all of them, with their splits.
        splits: the ``data`` of the datasets for ``train`` and ``val``.
        values: config items for this run alone, which the new bundle does not store.
        geometry: whatever else must be the same for a run to resume.
        team: for a fine-tuning on masks that keeps its bundle's raters.
    """

    plan: Any
    cases: Sequence[Case]
    splits: Mapping[str, Any]
    values: Mapping[str, Any] = field(default_factory=dict)
    geometry: Any = None
    team: Team | None = None


def user_plan(run: Run, plan: Any) -> Any:
    """A derived plan, with the values that the user gave under ``plan``."""
    return with_overrides(
        plan, {key: run[f"plan#{key}"] for key in run.config["plan"].keys() - {"_target_", "bundle_root"}}
    )


def located(target: Any) -> Any:
    """The class that a ``_target_`` names, found as MONAI finds it."""
    module = ComponentLocator().get_component_module_name(target) if "." not in str(target) else None
    try:
        return instantiate(
            f"{module[0] if isinstance(module, list) else module}.{target}" if module else target, "callable"
        )
    except (ModuleNotFoundError, ValueError) as error:
        raise InputError(f"network_def names {target}, which cannot be imported. Check its _target_.") from error


def _parameters(kind: Any) -> set[str]:
    """What a class takes, with what it passes on to its parents."""
    names: set[str] = set()
    for parent in inspect.getmro(kind) if inspect.isclass(kind) else [kind]:
        parameters = inspect.signature(parent).parameters.values()
        names |= {parameter.name for parameter in parameters}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def fill_in(run: Run, id: str, values: Mapping[str, Any]) -> None:
    """Store those of some planned arguments that a config's component takes. A user's other value is refused."""
    if not isinstance(component := ConfigParser(run.config)[id], dict) or "_target_" not in component:
        raise InputError(f"{id} is {component!r}. Give a component, such as {{_target_: SegResNet}}.")
    taken = _parameters(located(component["_target_"]))
    for name in (name for name in values if name in taken):
        if (
            run.is_given(f"{id}#{name}")
            and not isinstance(component.get(name, ""), str)
            and component[name] != values[name]
        ):
            raise InputError(f"{id}#{name} is {component[name]}, but the data needs {values[name]}. Leave it out.")
        component[name] = values[name]


def network_sizes(in_channels: int, out_channels: int, shape: Sequence[int]) -> dict[str, Any]:
    """A network's sizes, under each name that MONAI's networks have for them."""
    return {
        **dict.fromkeys(["in_channels", "n_input_channels"], in_channels),
        **dict.fromkeys(["out_channels", "num_classes", "classes"], out_channels),
        **dict.fromkeys(["img_size", "input_image_size"], list(shape)),
        "spatial_dims": len(shape),
        "in_shape": [in_channels, *shape],
    }


@torch.no_grad()
def try_network(run: Run, shape: Sequence[int]) -> None:
    """Refuse, before the data is loaded, a network that cannot train on inputs of ``(channels, *spatial)``."""
    run.fill({})
    precision = reduced_precision(torch.device(run["device"]), run["amp"])
    with refusing(f"network_def fails on the shape {list(shape)}", "Check its settings."), precision:
        run["network"](torch.zeros(2, *shape, device=run["device"]))
