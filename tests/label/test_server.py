import shutil

import pytest

from files import LIDC, contents
from multirater.cli import INSTALL_LABEL
from multirater.errors import InputError
from multirater.label.server import serve
from multirater.shipped import BUNDLES


def test_a_missing_folder_and_two_bundles_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="scans is no folder"):
        serve(tmp_path / "scans", [LIDC], tmp_path / "work", "127.0.0.1", 8000)
    with pytest.raises(InputError, match="have the same name"):
        serve(tmp_path, [LIDC, tmp_path / LIDC.name], tmp_path / "work", "127.0.0.1", 8000)
    assert not (tmp_path / "work").exists()


def test_another_app_in_the_work_folder_is_kept(tmp_path):
    shutil.copytree(LIDC, tmp_path / "model" / LIDC.name / "0")
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text("# another app")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="main.py is in the way"):
        serve(tmp_path, [LIDC], tmp_path, "127.0.0.1", 8000)
    assert contents(tmp_path) == before


def test_the_docs_and_the_makefile_install_label_as_the_command_advises():
    label_itself = INSTALL_LABEL.partition("--no-deps")[2]
    for name in ("docs/monai-label.md", "Makefile"):
        assert f"--no-deps{label_itself}" in (BUNDLES.parent / name).read_text(encoding="utf-8")
