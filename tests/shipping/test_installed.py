"""An archive, a wheel and a git URL, each in an environment that holds only what it declares."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from dicom_files import write_series
from files import LIDC, case_folders, infer, read, save
from label_server import serving
from multirater.cli import INSTALL_LABEL, INSTALL_PACKAGE
from multirater.data.phantoms import phantom
from multirater.shipped import BUNDLES, shipped_names
from share_torch import environment_with_torch

pytestmark = pytest.mark.slow
ROOT = BUNDLES.parent
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}


def run(*command, folder=None):
    done = subprocess.run(list(map(str, command)), cwd=folder, env=CLEAN, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def environment(folder, *requirements):
    environment_with_torch(folder)
    run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *requirements)
    return folder / "bin"


def repository(folder):
    """The URL of a git repository that holds the working tree as it is."""
    for name in ("shared", "bundles"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *command, folder=folder)
    return folder.as_uri()


def bundle_run(python, bundle, config, *arguments):
    run(
        python,
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        repr([f"{bundle}/configs/{name}.json" for name in config]),
        *arguments,
        folder="/",
    )


@pytest.fixture
def picture(tmp_path):
    return save(tmp_path / "slice.png", phantom(np.random.default_rng(0))[0].clip(0, 255).astype(np.uint8))


def test_archives_run_with_only_the_packages_that_they_declare(archives, picture, tmp_path):
    declared = set()
    for name, archive in archives.items():
        zipfile.ZipFile(archive).extractall(tmp_path)
        metadata = read(tmp_path / name / "configs/metadata.json")
        versions = {
            "torch": metadata["pytorch_version"],
            "monai": metadata["monai_version"],
            "numpy": metadata["numpy_version"],
        }
        declared.add(
            tuple(
                f"{package}=={version}"
                for package, version in (versions | metadata["required_packages_version"]).items()
            )
        )
    (requirements,) = declared
    python = environment(tmp_path / "env", *requirements) / "python"
    write_series(tmp_path / "series", np.zeros((20, 20, 12)))
    for name in archives:
        scan = tmp_path / "series" if "3d" in name else picture
        options = ["--dataset_dir", scan, "--output_dir", tmp_path / "out" / name, "--assume_hounsfield", True]
        bundle_run(python, tmp_path / name, ["inference"], *options)
    expected = infer(LIDC, picture, tmp_path / "expected", draws=None) / "slice/probability.nii.gz"
    assert (tmp_path / "out/omba_unet_lidc/slice/probability.nii.gz").read_bytes() == expected.read_bytes()
    data = ["--dataset_dir", case_folders(tmp_path / "data")]
    bundle_run(
        python, tmp_path / "mine", ["train"], *data, "--output_dir", tmp_path / "new", "--epochs", 1, "--epoch_size", 8
    )
    bundle_run(python, tmp_path / "mine", ["train", "evaluate"], *data, "--output_dir", tmp_path / "scores")
    bundle_run(python, tmp_path / "new", ["inference"], *data, "--output_dir", tmp_path / "again")
    assert read(tmp_path / "scores/metrics.json")["dice"] > 0.8


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The programs of an environment that has the wheel, and none of its extras at first."""
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    return environment(folder / "env", "-c", ROOT / "requirements.txt", "torch", *folder.glob("*.whl"))


@pytest.fixture(scope="module")
def refusals(programs):
    """What the commands say without their extras. Each one's advice is then followed."""
    results = {}
    for command in (["package", "prob_unet_lidc"], ["label", "--studies", ".", "--bundles", "prob_unet_lidc"]):
        results[command[0]] = subprocess.run(
            [programs / "multirater", *command], cwd=programs, env=CLEAN, capture_output=True, text=True, check=False
        )
    for result in results.values():
        advice = result.stderr.partition("Run: ")[2]
        run("env", f"PATH={programs}", "PIP_NO_COMPILE=0", "/bin/sh", "-c", advice, folder=programs)
    return results


def test_the_tutorial_starts_from_the_wheel(programs, tmp_path):
    run(programs / "multirater", "demo", "--data_only", "True", folder=tmp_path)
    run(programs / "multirater", "audit", "demo_output/data", "--output_dir", "audit", folder=tmp_path)
    assert "case07" in (tmp_path / "audit/report.html").read_text(encoding="utf-8")


def test_the_wheel_trains_predicts_and_evaluates(programs, tmp_path):
    data = case_folders(tmp_path / "data")
    command = programs / "multirater"
    run(command, "train", data, "--output_dir", "mine", "--epochs", 1, "--epoch_size", 8, folder=tmp_path)
    run(command, "predict", "mine", data / "case0/image.nii.gz", "--output_dir", "out", "--draws", 3, folder=tmp_path)
    run(command, "evaluate", "mine", data, "--output_dir", "scores", "--split", "all", "--draws", 3, folder=tmp_path)
    assert "## Limits" in (tmp_path / "mine/docs/README.md").read_text(encoding="utf-8")
    assert read(tmp_path / "out/image/probability.nii.gz").shape == (32, 32)
    assert read(tmp_path / "scores/metrics.json")["cases"] == 4


def test_a_missing_extra_gives_one_line_that_says_what_to_install(refusals):
    for command, advice in {"package": INSTALL_PACKAGE, "label": INSTALL_LABEL}.items():
        (line,) = refusals[command].stderr.splitlines()
        assert refusals[command].returncode == 1
        assert line.endswith(advice)


@pytest.mark.usefixtures("refusals")
def test_an_install_from_git_brings_the_bundles_and_packages_and_serves_them(programs, picture, tmp_path):
    python = programs / "python"
    run(python, "-m", "pip", "install", "--no-deps", "--force-reinstall", f"git+{repository(tmp_path / 'clone')}")
    paths = [Path(run(programs / "multirater", "path", name, folder=tmp_path)) for name in shipped_names()]
    assert all(path.is_relative_to(programs.parent) and (path / "models/model.pt").exists() for path in paths)
    code = f"import multirater; print(multirater.load('prob_unet_lidc').predict({str(picture)!r}).consensus.sum())"
    volume = int(run(python, "-c", code, folder=tmp_path))
    assert volume > 0

    archive = run(
        programs / "multirater", "package", "prob_unet_lidc", "--output_dir", "zoo", "--exports", folder=tmp_path
    )
    assert "prob_unet_lidc/multirater/bundle.py" in zipfile.ZipFile(tmp_path / archive).namelist()
    assert {path.name for path in tmp_path.glob("zoo/*_exports/*")} >= {"model.ts", "model.onnx"}
    packaged = tmp_path / "zoo/prob_unet_lidc"
    bundle_run(python, packaged, ["inference"], "--dataset_dir", picture, "--output_dir", tmp_path / "out")
    assert read(tmp_path / "out/slice/summary.json")["consensus_volume"] == volume

    (tmp_path / "scans").mkdir()
    scan = save(tmp_path / "scan.nii.gz", np.asarray(PIL.Image.open(picture)).T)
    arguments = [programs / "multirater", "label", "--studies", "scans", "--bundles", "prob_unet_lidc"]
    with serving(arguments, tmp_path, python) as server:
        assert np.count_nonzero(PIL.Image.open(server.infer("prob_unet_lidc", picture)[0])) == volume
        assert read(server.infer("prob_unet_lidc", scan)[0]).any()
