"""The tutorial runs, the reference matches the code, and the links lead somewhere."""

import ast
import inspect
import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

import multirater
from files import read, rows
from multirater import cli, fusion, metrics
from multirater.inference.case_list import COLUMNS
from multirater.shipped import BUNDLES
from multirater.templates import CONFIGS, standard_config
from multirater.workflows.settings import COMMON

ROOT = BUNDLES.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *BUNDLES.glob("*/docs/README.md")]
PLACEHOLDERS = {"DATA": "data", "MINE": "bundle", "SCANS": "scans", "OUT": "predictions"}
UNSET_DEFAULTS = [["--split"], ["--method"]]  # None in the code, and chosen from the data


def text(page, heading=None):
    """A page, or its part from a heading to the next."""
    content = (ROOT / page).read_text(encoding="utf-8")
    return re.split(r"\n##+ ", content.split(f"# {heading}\n")[1])[0] if heading else content


def commands(page):
    return [shlex.split(line) for line in re.findall(r"^    ((?:multirater|python|cd) .*)$", text(page), re.MULTILINE)]


def quoted(content):
    return re.findall(r"`([^`]+)`", content)


def table_rows(content):
    """The cells of each row that begins with a quoted name."""
    return [line.split(" | ") for line in content.splitlines() if line.startswith("| `")]


def row_names(content):
    return {name for cells in table_rows(content) for name in quoted(cells[0])}


def subcommands():
    return cli._parser()._subparsers._group_actions[0].choices


def defaults():
    """Every option and top-level config item, with each default that it has somewhere."""
    configs = [standard_config(task, name, {}) for task in ("segmentation", "classification") for name in CONFIGS]
    configs += [read(bundle / f"configs/{name}.json") for bundle in BUNDLES.glob("*_*") for name in CONFIGS]
    for parser in subcommands().values():
        configs.append({action.dest: action.default for action in parser._actions if action.option_strings})
    values = {}
    for config in (COMMON, *configs):
        for name, value in config.items():
            values.setdefault(name, set()).add(str(value))
    del values["help"]
    return values


@pytest.mark.slow
def test_the_tutorial_gives_what_it_shows_and_is_the_demo(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    steps = commands("docs/tutorial.md")
    for program, *words in steps:
        if program == "cd":
            monkeypatch.chdir(*words)
        elif program == "python":
            subprocess.run([sys.executable, *words], check=True)
        else:
            cli.main(words)
    for shown in re.findall(r"```text\n(.*?)```", text("docs/tutorial.md"), re.DOTALL)[1:]:
        assert set(shown.splitlines()) - {"..."} <= set(caplog.messages)
    folder = tmp_path / "demo_output"
    suspect = rows(folder / "audit/masks.csv")[0]
    assert (suspect["case"], suspect["rater"], suspect["reason"]) == ("train/case07", "typical", "elsewhere")
    assert {row["case"] for row in rows(folder / "predictions/cases.csv")[:2]} == {"noisy", "inverted"}
    summary = read(folder / "predictions/phantom00/summary.json")
    generous, tight, typical = summary["volumes"]
    assert tight < typical < generous
    assert summary["volume_interval"] == pytest.approx([tight, generous], rel=0.25)
    figures = read(folder / "evaluation/metrics.json")
    assert (figures["split"], figures["trained_on"]) == ("test", [])
    assert figures["qubiq_dice"] > 0.93

    capsys.readouterr()
    cli.main(["demo", "--output_dir", "."])  # which is refused unless it would write the same files
    printed = capsys.readouterr().out
    assert [shlex.split(line) for line in re.findall(r"^\$ (.*)", printed, re.MULTILINE)] == steps[2:-1]
    assert printed.endswith("report.html\n")


def test_the_readmes_commands_are_steps_of_the_tutorial():
    readme = [[PLACEHOLDERS.get(word, word) for word in command] for command in commands("README.md")]
    train, predict = commands("docs/tutorial.md")[3:5]
    assert readme == [train[: train.index("--epochs")], predict]


def test_the_reference_has_every_command_and_setting_and_no_other():
    names = row_names(text("docs/settings.md"))
    documented_commands = {name for name in names if name.startswith("multirater ")}
    assert {name.split()[1] for name in documented_commands} == subcommands().keys()
    assert {name.removeprefix("--") for name in names - documented_commands} == defaults().keys()


def test_the_reference_gives_the_codes_defaults():
    actual = defaults()
    for names, default, *_ in table_rows(text("docs/settings.md")):
        if names.startswith("| `--") and default.startswith("`") and quoted(names) not in UNSET_DEFAULTS:
            assert set(quoted(default)) <= set().union(*(actual[name[2:]] for name in quoted(names))), names


def test_the_reference_has_the_files_and_keys_of_a_prediction(tiny, tmp_path):
    data, bundle = tiny
    cli.main(["predict", str(bundle), str(data / "case0"), "--output_dir", str(tmp_path), "--save_samples", "1"])
    written = {re.sub(r"rater_\w+", "rater_<name>", path.name) for path in tmp_path.rglob("*") if path.is_file()}
    for_other_data = {"hypothesis_<k>.nii.gz", "truth.nii.gz", "segments.seg.nrrd"}
    dicom = {"segments.dcm", "probability.dcm", "structures.dcm"}
    assert row_names(text("docs/outputs.md", "Prediction")) >= for_other_data | dicom
    assert row_names(text("docs/outputs.md", "Prediction")) - for_other_data - dicom == written
    (summary,) = tmp_path.rglob("summary.json")
    assert row_names(text("docs/outputs.md", "The summary")) == read(summary).keys()
    assert row_names(text("docs/outputs.md", "The review list")) == set(COLUMNS)


def test_the_reference_has_the_metrics_of_an_evaluation(tiny, tmp_path):
    data, bundle = tiny
    cli.main(["evaluate", str(bundle), str(data), "--output_dir", str(tmp_path)])
    keys = read(tmp_path / "metrics.json").keys()
    assert row_names(text("docs/metrics.md")) <= keys
    assert keys <= set(quoted(text("docs/metrics.md") + text("docs/scoring.md")))


def test_the_reference_has_the_public_python_names(tiny):
    code = ast.parse("".join(re.findall(r"```python\n(.*?)```", text("docs/python.md"), re.DOTALL)))
    imported = {}
    for node in code.body:
        if isinstance(node, ast.ImportFrom):
            imported.setdefault(import_module(node.module), set()).update(alias.name for alias in node.names)
    for module, names in imported.items():
        assert names <= set(dir(module))
    assert (imported[metrics], imported[fusion]) == (set(metrics.__all__), set(fusion.__all__))
    data, bundle = tiny
    model = multirater.load(bundle)
    assert row_names(text("docs/python.md", "Predicting")) == inspect.signature(model.predict).parameters.keys()
    (prediction,) = model.predict(data / "case0/image.nii.gz").values()
    attributes = text("docs/python.md", "A structure's prediction")
    assert row_names(attributes) <= set(dir(prediction))
    assert prediction.assessment.keys() <= set(quoted(attributes))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!http)([^#)]*)#?([^)]*)\)", text(page)):
        content = (page.parent / name if name else page).read_bytes().decode(errors="replace")
        headings = re.findall(r"^#+ (.*)", content, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
