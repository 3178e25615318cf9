import os
from pathlib import Path

import pytest
import torch

from files import TINY, case_folders, train


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    return case_folders(tmp_path_factory.mktemp("phantoms"), count=20, radius=2)


@pytest.fixture(scope="session")
def trained(phantoms, tmp_path_factory):
    """A bundle that has learned the phantoms."""
    return train(phantoms, tmp_path_factory.mktemp("trained") / "mine", epochs=4, epoch_size=320, batch_size=8)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Cases, and a bundle that was trained on them for a moment."""
    root = tmp_path_factory.mktemp("tiny")
    return case_folders(root / "data", 3), train(root / "data", root / "mine", **TINY)


@pytest.fixture(scope="session")
def real_data():
    if "MULTIRATER_DATA" not in os.environ:
        pytest.skip("MULTIRATER_DATA does not name a folder of real data")
    return Path(os.environ["MULTIRATER_DATA"])
