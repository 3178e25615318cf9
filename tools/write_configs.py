"""Rewrites the shipped bundles' standard configs from the templates: ``python tools/write_configs.py``."""

import json

from multirater.shipped import BUNDLES, CLASSIFIER, shipped_names
from multirater.system.files import json_bytes, write_atomically
from multirater.templates import CONFIGS, standard_config

if __name__ == "__main__":
    for bundle in shipped_names():
        task = "classification" if bundle == CLASSIFIER else "segmentation"
        for path in (BUNDLES / bundle / "configs" / f"{name}.json" for name in CONFIGS):
            write_atomically(path, json_bytes(standard_config(task, path.stem, json.loads(path.read_bytes()))))
