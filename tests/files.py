"""Small files that tests write, and the bundle commands that read them."""

import csv
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
from monai.bundle import run
from scipy import ndimage

from dicom_files import AFFINE
from multirater.cli import main
from multirater.data.phantoms import phantom, simulated_masks
from multirater.inference.accumulator import VoteAccumulator
from multirater.inference.prediction import Prediction, Sampling, Voxels
from multirater.io.boxes import whole
from multirater.shipped import BUNDLES
from multirater.training.handlers import Checkpoints

QUBIQ, LIDC, PROB = (BUNDLES / name for name in ("omba_unet_qubiq", "omba_unet_lidc", "prob_unet_lidc"))
LIVER, MNIST = BUNDLES / "omba_unet_liver3d", BUNDLES / "confusion_cnn_mnist"
QUICK = {"epochs": 1, "epoch_size": 4, "batch_size": 2}
TINY = {"network_def#channels": [4, 4], "network_def#skip_channels": [4, 4]}
FROZEN = Path(__file__).parent / "frozen"


def save(path, array, affine=None):
    """Write NIfTI, or a picture from a (column, row) array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".png", ".tif"):
        PIL.Image.fromarray(array.swapaxes(0, 1)).save(path)
    else:
        nib.save(nib.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
    return path


def read(path):
    return json.loads(path.read_bytes()) if path.suffix == ".json" else np.asarray(nib.load(path).dataobj)


def square(low, high, size=16, value=1):
    mask = np.zeros((size, size), np.uint8)
    mask[low:high, low:high] = value
    return mask


def tallied(logits, grid, weights=None, samples=20, batch=3):
    """The prediction that (draws, hypotheses, *working) logits make, a few draws at a time."""
    weights = np.ones(logits.shape[1]) / logits.shape[1] if weights is None else weights
    sampling = Sampling(weights, len(logits), samples)
    tally = VoteAccumulator(grid, whole(grid.working), sampling)
    for first in range(0, len(logits), batch):
        tally.add(logits[first : first + batch], first)
    return Prediction(grid, sampling, Voxels.joined(sampling, tally.finish()))


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def case_folders(root, count=4, shape=(32, 32), seed=0, affine=None, radius=1):
    """Phantoms with the raters eroded, unchanged and dilated."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, mask = phantom(rng, shape)
        for name, array in {"image": image, **simulated_masks(mask, radius)}.items():
            save(root / f"case{index}" / f"{name}.nii.gz", array, affine)
    return root


def abdomen():
    """Something that the liver weights respond to, and that is unlike their training scans."""
    rng = np.random.default_rng(1)
    x, y, z = np.indices((72, 64, 24)) - np.array([36, 32, 12])[:, None, None, None]
    body = np.hypot(x / 35, y / 28)
    volume = np.select([body < 0.88, body < 0.97, body < 1], [-80.0, 50, -80], -1000)
    volume[(np.linalg.norm([(x + 17) / 22, y / 24, (z - 3) / 14], axis=0) < 1) & (body < 0.86)] = 110
    volume[np.hypot(x, y - 17) < 4], volume[np.linalg.norm([x + 17, y, 1.4 * z], axis=0) < 5] = 400, 50
    volume = ndimage.gaussian_filter(volume, 0.6) + rng.normal(0, 8, x.shape)
    return volume.round().clip(-1024), AFFINE @ np.diag([5, 6.5, 2.4, 1])


def lidc_slices(root, patients=4, slices=2, size=32, seed=0):
    """Phantoms in the LIDC layout. Two readers outline each alike, and two see nothing."""
    rng = np.random.default_rng(seed)
    for patient in range(patients):
        nodule = root / f"patient{patient}" / "nodule-0"
        for index in range(slices):
            image, mask = phantom(rng, (size, size))
            save(nodule / "images" / f"slice-{index}.png", image.clip(0, 255).astype(np.uint8))
            for reader in range(4):
                save(nodule / f"mask-{reader}" / f"slice-{index}.png", mask * 255 * (reader < 2))
    return root


def run_bundle(bundle, configs, dataset, output, **settings):
    """A folder that is None is left out of the command."""
    files = [str(bundle / "configs" / name) for name in configs]
    folders = {name: str(path) for name, path in {"dataset_dir": dataset, "output_dir": output}.items() if path}
    run(config_file=files, logging_file=False, **folders, **settings)
    return output and Path(output)


def train(dataset, output, bundle=QUBIQ, overlays=(), **settings):
    return run_bundle(bundle, ["train.json", *overlays], dataset, output, **(QUICK | settings))


def interrupt(job, *arguments, **settings):
    """Stop a training job as its second epoch starts."""
    seed = Checkpoints._seed

    def stop(self, engine):
        if engine.state.epoch == 2:
            raise KeyboardInterrupt
        seed(self, engine)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "_seed", stop)
        with pytest.raises(SystemExit, match="Interrupted"):
            job(*arguments, **settings)


def infer(bundle, dataset, output, **settings):
    return run_bundle(bundle, ["inference.json"], dataset, output, **({"draws": 3} | settings))


def evaluate(bundle, dataset, output, **settings):
    run_bundle(bundle, ["train.json", "evaluate.json"], dataset, output, **({"draws": 3} | settings))
    return read(output / "metrics.json")


def audit(data, output, *options):
    main(["audit", str(data), "--output_dir", str(output), *options])
    return output


def fuse(data, output, *options):
    main(["fuse", str(data), "--output_dir", str(output), *options])
    return output


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
