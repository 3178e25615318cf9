"""The README's commands run, and the docs' links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from files import case_folders, read
from multirater.shipped import BUNDLES

ROOT = BUNDLES.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *BUNDLES.glob("*/docs/README.md")]


def test_the_readmes_commands_run(tmp_path):
    (case_folders(tmp_path / "DATA", 5) / "case1/eroded.nii.gz").unlink()
    case_folders(tmp_path / "SCANS", 1, seed=1)
    (tmp_path / "bundles").symlink_to(BUNDLES)
    commands = re.findall(r"^    ((?:multirater|python) .*)$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in commands:
        brief = ["--epochs", "1", "--epoch_size", "8"] * command.endswith("--output_dir MINE")
        subprocess.run([*shlex.split(command), *brief], cwd=tmp_path, env=environment, check=True)
    assert read(tmp_path / "AUDIT/audit.json")["cases"] == 5
    assert read(tmp_path / "OUT/case0/summary.json")["calibrated"]
    assert read(tmp_path / "SCORES/metrics.json")["split"] == "val"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        content = (page.parent / name if name else page).read_bytes()
        headings = re.findall(r"^#+ (.*)", content.decode(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
