"""Verifies bundles, then writes each one's folder and archive, and model_info.json."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

from multirater.errors import one_line_errors
from multirater.shipped import find_bundle, shipped_names

from .package import package


def main() -> None:
    """Read the command line and run."""
    parser = argparse.ArgumentParser(prog="make package", description=__doc__)
    parser.add_argument("bundles", nargs="*", default=shipped_names(), help="names or folders; default: all shipped")
    parser.add_argument("--output_dir", type=Path, default=Path("dist"), help="default: %(default)s")
    parser.add_argument("--url", default="", help="where the archives will be served, for model_info.json")
    parser.add_argument("--schema", type=Path, help="a copy of MONAI's metadata schema, to check against as well")
    parser.add_argument("--exports", action="store_true", help="also write TorchScript and ONNX files")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "parsing config_file")
    for bundle in map(find_bundle, arguments.bundles):
        print(package(bundle, arguments.output_dir, arguments.url, arguments.schema, arguments.exports))


if __name__ == "__main__":
    with one_line_errors():
        main()
