import errno
import os

import pytest

from multirater.errors import InputError
from multirater.system.files import case_folder, exclusive, write_atomically


@pytest.mark.parametrize("name", ["../x", "/x", "..", "a\\..\\..\\x", ""])
def test_a_cases_folder_is_below_the_root(tmp_path, name):
    assert tmp_path.resolve() in case_folder(tmp_path, name).resolve().parents


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "model.pt", b"best")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="model.pt"):
        write_atomically(tmp_path / "model.pt", b"next", durable=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"best"]


def test_a_folder_serves_one_run_at_a_time(tmp_path):
    with exclusive(tmp_path), pytest.raises(InputError, match="in use by another run"), exclusive(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
