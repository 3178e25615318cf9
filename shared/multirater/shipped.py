"""Finding bundles."""

from pathlib import Path

from .errors import InputError

BESIDE = Path(__file__).resolve().parents[1]
BUNDLES = BESIDE.parent / "bundles" if BESIDE.name == "shared" else BESIDE / "multirater_bundles"  # a clone, or a wheel
SEGMENTERS = {2: "omba_unet_qubiq", 3: "omba_unet_liver3d"}  # whose recipes new data starts from
CLASSIFIER = "confusion_cnn_mnist"


def shipped_names() -> list[str]:
    """The bundles that come with the package."""
    return sorted(path.parents[1].name for path in BUNDLES.glob("*/configs/metadata.json"))


def find_bundle(bundle: str | Path) -> Path:
    """The folder of a bundle, given that folder or a shipped bundle's name."""
    for folder in (Path(bundle), BUNDLES / bundle):
        if (folder / "configs" / "metadata.json").is_file():
            return folder.resolve()
    names = shipped_names()
    raise InputError(f"{bundle} is no bundle. Give a bundle's folder, or one of {', '.join(names)}.")
