"""A folder imports only from those before it, and an archive's copy of the package imports only itself."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import multirater

PACKAGE = Path(multirater.__file__).parent
LAYERS = [
    *["errors", "options", "shipped", "system", "scripts", "templates", "migration"],
    *["io", "data", "metrics", "fusion", "planning", "transforms", "networks", "losses", "inference", "training"],
    *["evaluation", "reports", "workflows", "label", "bundle", "cli", "__init__", "__main__"],
]


def imported(path):
    folders = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            assert not any(name.name.startswith("multirater") for name in node.names)
        if isinstance(node, ast.ImportFrom):
            assert not str(node.module).startswith("multirater")
            if node.level > len(folders):
                yield from [node.module.partition(".")[0]] if node.module else (name.name for name in node.names)


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_imports_point_to_earlier_layers(layer):
    allowed = {"__version__", *LAYERS[: LAYERS.index(layer.removesuffix(".py")) + 1]}
    for path in [PACKAGE / layer] if layer.endswith(".py") else (PACKAGE / layer).rglob("*.py"):
        assert set(imported(path)) <= allowed, path


def test_audit_and_fuse_start_without_torch():
    code = "import sys, multirater.workflows.audit, multirater.workflows.fuse; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
