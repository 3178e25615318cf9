"""The ``multirater`` command. Each subcommand imports what it needs, so that the help is quick."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from . import __version__, options
from .errors import nearest, one_line_errors, refusing
from .shipped import find_bundle, shipped_names

AS_TYPED = ("bundle", "split", "points", "reference", "predict_raters", "backbone", "order", "feature_columns")
INSTALL_PACKAGE = 'pip install "multirater[package]"'
INSTALL_LABEL = (
    'pip install "multirater[label]" torchvision==0.28.0 && pip install --no-deps monailabel==0.8.5 pydicom-seg==0.4.1'
)


def _settings(arguments: argparse.Namespace) -> Any:
    from .data.settings import DataSettings

    return DataSettings.from_values(vars(arguments))


def _audit(arguments: argparse.Namespace) -> None:
    from .workflows.audit import audit

    audit(arguments.data, arguments.output_dir, _settings(arguments), arguments.overwrite, arguments.tolerance)


def _fuse(arguments: argparse.Namespace) -> None:
    from .workflows.fuse import fuse

    choices = arguments.method, arguments.overwrite, arguments.rtstruct, arguments.dicom_seg
    count = fuse(arguments.data, arguments.output_dir, _settings(arguments), *choices)
    print(f"Fused {count} case(s) into {arguments.output_dir}")


def _score(arguments: argparse.Namespace) -> None:
    from .workflows.score import score

    paths = arguments.predictions, arguments.data, arguments.output_dir
    score(*paths, _settings(arguments), arguments.split, arguments.samples, arguments.overwrite)
    print(f"Report: {arguments.output_dir / 'report.html'}")


def _compare(arguments: argparse.Namespace) -> None:
    from .workflows.compare import compare

    compare(arguments.scores_a, arguments.scores_b, arguments.output_dir, arguments.overwrite)
    print(f"Report: {arguments.output_dir / 'report.html'}")


def _simulate(arguments: argparse.Namespace) -> None:
    from .workflows.simulate import simulate

    choices = arguments.radius, arguments.rater, arguments.overwrite, _settings(arguments)
    count = simulate(arguments.data, arguments.output_dir, *choices)
    print(f"Wrote {count} case(s) with three simulated raters to {arguments.output_dir}")


def _run_bundle(command: str, arguments: argparse.Namespace) -> None:
    """Values are read as ``python -m monai.bundle run`` reads them, but paths and a split's name stay text."""
    from fire.parser import DefaultParseValue

    from .workflows.commands import run_bundle

    settings = {name: value for name, value in vars(arguments).items() if name != "command"}
    texts = {name: text for name, text in settings.items() if isinstance(text, str) and name not in AS_TYPED}
    run_bundle(command, **settings | {name: DefaultParseValue(text) for name, text in texts.items()})


def _train(arguments: argparse.Namespace) -> None:
    _run_bundle("train", arguments)


def _predict(arguments: argparse.Namespace) -> None:
    _run_bundle("predict", arguments)


def _evaluate(arguments: argparse.Namespace) -> None:
    _run_bundle("evaluate", arguments)


def _require(install: str, *modules: str) -> None:
    for module in modules:
        with refusing(f"This command needs {module}", f"Run: {install}", ImportError):
            import_module(module)


def _package(arguments: argparse.Namespace) -> None:
    _require(INSTALL_PACKAGE, "jsonschema", "onnx")
    from .workflows.package import package

    for bundle in list(map(find_bundle, arguments.bundles)):
        print(package(bundle, arguments.output_dir, arguments.url, arguments.schema, arguments.exports), flush=True)


def _label(arguments: argparse.Namespace) -> None:
    _require(INSTALL_LABEL, "monailabel", "pydicom_seg", "timeloop")
    from .label.server import serve

    bundles = list(map(find_bundle, arguments.bundles))
    serve(arguments.studies, bundles, arguments.work_dir, arguments.host, arguments.port)


def _path(arguments: argparse.Namespace) -> None:
    print(find_bundle(arguments.bundle))


def _demo(arguments: argparse.Namespace) -> None:
    from .workflows.demo import demo

    demo(arguments.output_dir, arguments.data_only)


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is no switch. Give True or False.")
    return text.lower() == "true"


SWITCH: dict[str, Any] = {"type": _switch, "nargs": "?", "const": True, "default": False, "metavar": "True"}
DATA_FORMS: dict[str, dict[str, Any]] = {
    "raters": {"choices": ["named", "anonymous"]},
    "background": {"choices": ["black", "white"]},
    **dict.fromkeys(["interpolate_slices", "skip_empty_segments", "assume_hounsfield"], SWITCH),
}
SETTING: dict[str, Any] = {"nargs": "?", "const": "True", "default": argparse.SUPPRESS, "metavar": "VALUE"}


def _user_path(text: str) -> Path:
    return Path(text).expanduser()


class Parser(argparse.ArgumentParser):
    """Names the nearest option when one is misspelt. With an epilog, it passes any on to a bundle, which does so."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = self._option_string_actions
        for name in (word.partition("=")[0] for word in args or () if word.startswith("--") and not self._subparsers):
            if self.epilog and name not in known:
                self.add_argument(name, **SETTING)
            elif not any(option.startswith(name) for option in known):
                self.error(f"{name} is no option. Did you mean {nearest(name, known)}?")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.format_usage()}error: {message}\n")


def _package_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="*", default=shipped_names(), help="names or folders; default: all shipped")
    parser.add_argument("--output_dir", type=_user_path, default=Path("dist"), help="default: %(default)s")
    parser.add_argument("--url", default="", help="where the archives will be served, for model_info.json")
    parser.add_argument("--schema", type=_user_path, help="a copy of MONAI's metadata schema, to check against as well")
    parser.add_argument("--exports", **SWITCH, help="also write TorchScript and ONNX files")


def _label_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--studies", type=_user_path, required=True, help="a folder of images; labels are saved in it")
    parser.add_argument("--bundles", nargs="+", required=True, help="names or folders; the first picks the next image")
    parser.add_argument("--work_dir", type=_user_path, default="label_work", help="for models; default: %(default)s")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s. There is no authentication")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="multirater", description="Learn from experts who disagree.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None], purpose: str, **paths: str) -> argparse.ArgumentParser:
        own = commands.add_parser(run.__name__[1:], help=purpose, description=purpose)
        own.set_defaults(command=run)
        for name, meaning in paths.items():
            own.add_argument(name, type=_user_path, help=meaning)
        if paths:
            own.add_argument("--output_dir", type=_user_path, required=True)
            own.add_argument("--overwrite", **SWITCH, help="replace an earlier run's outputs")
        return own

    data = "a labelled folder, a manifest, or a CSV of class labels"
    bundle, scans = "a bundle's folder, or a shipped name", "an image, a DICOM series, or a folder or table of them"
    for runner, settings in (
        (
            command(_train, "train a new bundle on every rater's masks or labels", data=data),
            options.TRAIN | options.DATA,
        ),
        (
            command(_predict, "write a bundle's consensus and uncertainty", bundle=bundle, data=scans),
            options.SAMPLING | options.PREDICT,
        ),
        (
            command(_evaluate, "score a bundle against every rater", bundle=bundle, data=data),
            options.EVALUATE | options.SAMPLING | options.DATA,
        ),
    ):
        runner.epilog = options.OVERRIDES
        for name, meaning in (settings | options.RUN).items():
            runner.add_argument(f"--{name}", help=meaning, **SETTING)
    audit = command(_audit, "check the data, compare the raters and write report.html", data=data)
    audit.add_argument(
        "--tolerance", help="of the surface Dice, in mm: one, or \"{'lens': 1}\" by structure; default: 2"
    )
    fuse = command(_fuse, "make one label from several raters'", data=data)
    methods = ["weighted", "staple", "pooled", "dawid-skene", "vote", "mean"]
    fuse.add_argument("--method", choices=methods, help="default: weighted for masks, pooled for a table")
    fuse.add_argument("--rtstruct", **SWITCH, help="True also writes an RTSTRUCT for each DICOM case")
    fuse.add_argument("--dicom_seg", **SWITCH, help=options.PREDICT["dicom_seg"])
    saved = "an inference output folder, a folder with a file per case, or a CSV of image and label"
    score = command(_score, "score any tool's saved predictions against every rater", predictions=saved, data=data)
    score.add_argument("--split", help=options.EVALUATE["split"])
    score.add_argument("--samples", type=int, default=100, help="level sets of a probability map; default: %(default)s")
    first = "the output folder of evaluate or score, or its cases.csv"
    second = "another, of the same cases; differences are B less A"
    command(_compare, "give paired differences between two sets of scores", scores_a=first, scores_b=second)

    purpose = "make eroded, unchanged and dilated raters from single labels"
    simulate = command(_simulate, purpose, data="a labelled folder or manifest")
    simulate.add_argument("--radius", type=int, default=1, help="in voxels; default: %(default)s")
    simulate.add_argument("--rater", help="whose masks to start from, if there are several raters")
    for reader in (audit, fuse, score, simulate):
        for name, meaning in options.DATA.items():
            reader.add_argument(f"--{name}", help=meaning, **DATA_FORMS.get(name, {}))
    _package_options(command(_package, "check bundles, and write each as a folder and an archive that run alone"))
    _label_options(command(_label, "serve bundles in MONAI Label, and learn from every annotator"))
    command(_path, "print where a shipped bundle is").add_argument("bundle", help="such as omba_unet_qubiq")
    demo = command(_demo, "audit, train, predict and score on generated phantoms")
    demo.add_argument("--output_dir", type=_user_path, default=Path("demo_output"), help="default: %(default)s")
    demo.add_argument("--data_only", **SWITCH, help="only write the phantoms, for the tutorial")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand."""
    arguments = _parser().parse_args(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    with one_line_errors():
        arguments.command(arguments)
