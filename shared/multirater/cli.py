"""The ``multirater`` command. Each subcommand imports what it needs, so that the help is quick."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from .errors import one_line_errors
from .shipped import find_bundle


def _demo(arguments: argparse.Namespace) -> None:
    from .demo import demo

    demo(arguments.output_dir)


def _path(arguments: argparse.Namespace) -> None:
    print(find_bundle(arguments.bundle))


def _simulate(arguments: argparse.Namespace) -> None:
    from .simulation.raters import simulate

    count = simulate(arguments.data, arguments.output_dir, arguments.radius, arguments.rater, arguments.overwrite)
    print(f"Wrote {count} case(s) with three simulated raters to {arguments.output_dir}")


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected True or False, found {text!r}")
    return text.lower() == "true"


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand."""
    parser = argparse.ArgumentParser(prog="multirater", description="Learn from experts who disagree.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="train, predict and score on generated phantoms")
    demo.add_argument("--output_dir", type=Path, default=Path("demo_output"), help="default: %(default)s")
    demo.set_defaults(command=_demo)

    path = commands.add_parser("path", help="print where a shipped bundle lies")
    path.add_argument("bundle", help="its name, such as omba_unet_qubiq")
    path.set_defaults(command=_path)

    simulate = commands.add_parser("simulate", help="make eroded, unchanged and dilated raters from single labels")
    simulate.add_argument("data", type=Path, help="a labelled folder or manifest")
    simulate.add_argument("--output_dir", type=Path, required=True)
    simulate.add_argument("--radius", type=int, default=1, help="in voxels; default: %(default)s")
    simulate.add_argument("--rater", help="whose masks to start from, if there are several raters")
    simulate.add_argument("--overwrite", type=_switch, nargs="?", const=True, default=False)
    simulate.set_defaults(command=_simulate)

    arguments = parser.parse_args(argv)
    with one_line_errors():
        arguments.command(arguments)
