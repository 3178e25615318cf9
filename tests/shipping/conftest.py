import pytest

from multirater.shipped import find_bundle, shipped_names
from zoo.package import package


@pytest.fixture(scope="session")
def archives(trained, tmp_path_factory):
    """The five shipped bundles and one that a user trained, by name."""
    dist = tmp_path_factory.mktemp("dist")
    return {bundle.name: package(bundle, dist) for bundle in (*map(find_bundle, shipped_names()), trained)}
