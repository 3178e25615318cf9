import shutil

import pytest

from multirater.shipped import find_bundle, shipped_names
from multirater.workflows.package import package


@pytest.fixture(scope="session")
def licensed(trained, tmp_path_factory):
    """A trained bundle whose owner has stated its data's terms."""
    bundle = shutil.copytree(trained, tmp_path_factory.mktemp("licensed") / "mine")
    (bundle / "docs/data_license.txt").write_text("Generated phantoms with simulated raters, under CC0.\n")
    return bundle


@pytest.fixture(scope="session")
def archives(licensed, tmp_path_factory):
    """The five shipped bundles and one that a user trained, by name."""
    dist = tmp_path_factory.mktemp("dist")
    return {bundle.name: package(bundle, dist) for bundle in (*map(find_bundle, shipped_names()), licensed)}
