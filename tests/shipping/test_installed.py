"""An archive, a wheel and a git URL, each in an environment that holds only what it declares."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dicom_files import write_series
from files import LIDC, case_folders, infer, read, save
from multirater.data.phantoms import phantom
from multirater.shipped import BUNDLES, shipped_names

pytestmark = pytest.mark.slow
ROOT = BUNDLES.parent
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, folder=None):
    done = subprocess.run(list(map(str, command)), cwd=folder, env=CLEAN, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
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
        repr([f"{bundle}/configs/{own}.json" for own in config]),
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
        bundle_run(
            python, tmp_path / name, ["inference"], "--dataset_dir", scan, "--output_dir", tmp_path / "out" / name
        )
    expected = infer(LIDC, picture, tmp_path / "expected", draws=50) / "slice/probability.nii.gz"
    assert (tmp_path / "out/omba_unet_lidc/slice/probability.nii.gz").read_bytes() == expected.read_bytes()
    data = ["--dataset_dir", case_folders(tmp_path / "data")]
    bundle_run(
        python, tmp_path / "mine", ["train"], *data, "--output_dir", tmp_path / "new", "--epochs", 1, "--epoch_size", 8
    )
    bundle_run(python, tmp_path / "mine", ["train", "evaluate"], *data, "--output_dir", tmp_path / "scores")
    bundle_run(python, tmp_path / "new", ["inference"], *data, "--output_dir", tmp_path / "again")
    assert read(tmp_path / "scores/metrics.json")["dice"] > 0.8


def test_a_wheel_and_a_git_url_bring_the_bundles(picture, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    programs = environment(tmp_path / "env", "-c", ROOT / "requirements.txt", "torch", *tmp_path.glob("*.whl"))
    for source in ("wheel", "git"):
        (work := tmp_path / source).mkdir()
        if source == "git":
            run(
                programs / "python",
                "-m",
                "pip",
                "install",
                "--no-deps",
                "--force-reinstall",
                f"git+{repository(tmp_path / 'clone')}",
            )
        paths = [Path(run(programs / "multirater", "path", name, folder=work)) for name in shipped_names()]
        assert all(path.is_relative_to(tmp_path / "env") and (path / "models/model.pt").exists() for path in paths)
        code = f"import multirater; print(multirater.load('prob_unet_lidc').predict({str(picture)!r}).consensus.shape)"
        assert run(programs / "python", "-c", code, folder=work) == "(64, 64)"
        bundle_run(programs / "python", paths[1], ["inference"], "--dataset_dir", picture, "--output_dir", work / "out")
        assert read(work / "out/slice/summary.json")["consensus_volume"] > 0
        assert run(programs / "multirater", "demo", folder=work).endswith("report.html")
