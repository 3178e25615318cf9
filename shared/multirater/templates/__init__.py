"""The standard configs of each task. A bundle adds its own settings, network, loss and augmentation to them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

CONFIGS = ("train", "inference", "evaluate")
WIRING = {"imports", "network", "train", "validate", "preprocessing", "dataset", "inferer", "evaluator", "run"}
WIRING |= {"postprocessing", "displayable_configs", "confusion_prior", "reader", "calibration"}
BUNDLE_CHOICES = ("validate#inferer#draws", "validate#dataloader#batch_size")  # within the wiring


def standard_config(task: str, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """A task's template, with a bundle's own settings and parts.

    Args:
        task: ``segmentation`` or ``classification``.
        name: one of `CONFIGS`.
        config: the bundle's present config of that name. Its wiring is replaced, and the rest is kept.
    """
    parser, earlier = ConfigParser({}), ConfigParser(dict(config))
    for file in ("common", task):
        section = yaml.safe_load(Path(__file__).with_name(f"{file}.yaml").read_bytes())[name]
        parser.update(json.loads(json.dumps(section)))  # YAML's aliases share their objects
    parser.update({key: item for key, item in config.items() if key not in WIRING and (name, key) != ("train", "plan")})
    parser.update({key: earlier[key] for key in BUNDLE_CHOICES if earlier.get(key)})
    if name == "train":
        parser["train#handlers"] = list(filter(None, parser["train#handlers"]))
    order = {"imports": -1, "train": 2, "validate": 2, "evaluator": 2, "run": 3}  # settings first, then parts
    return dict(sorted(parser.get().items(), key=lambda item: order.get(item[0], isinstance(item[1], dict))))
