"""Where bundles lie."""

from pathlib import Path

from .errors import InputError

BUNDLES = Path(__file__).resolve().parents[2] / "bundles"


def find_bundle(bundle: str | Path) -> Path:
    """The folder of a bundle, given that folder or a shipped bundle's name."""
    for folder in (Path(bundle), BUNDLES / bundle):
        if (folder / "configs" / "metadata.json").is_file():
            return folder.resolve()
    names = sorted(path.parents[1].name for path in BUNDLES.glob("*/configs/metadata.json"))
    raise InputError(f"bundle: expected one of {', '.join(names)} or a bundle's folder, found {str(bundle)!r}")
