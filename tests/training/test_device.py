"""A training step on a stand-in for a GPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from files import LIVER, QUBIQ
from multirater.bundle import Augmentation, MultiRaterLoss, OMBAUNet, PrepareBatch, Script, TrainingInferer, load_plan


class OneDevice(TorchFunctionMode):
    """Refuses to mix devices, as a GPU does. The meta device has no values, so a call that waits for one fails."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        tensors = [each for each in torch.utils._pytree.tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)]
        assert len({tensor.device for tensor in tensors if tensor.dim()}) <= 1, func
        return func(*args, **(kwargs or {}))


def step(network, dims, transforms):
    batch = {
        "image": torch.zeros(2, 1, *[12] * dims),
        "label": torch.zeros(2, 2, 2, *[12] * dims, dtype=torch.uint8),
        "present": torch.ones(2, 2, 2, dtype=torch.bool),
        "rater": torch.tensor([[0, 2], [1, 2]]),
    }
    with OneDevice():
        image, targets, arguments, _ = PrepareBatch(transforms, network.divisors)(batch, torch.device("meta"))
        MultiRaterLoss(1)(TrainingInferer()(image, network, *arguments), targets).backward()


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(
    "head",
    [{}, {"anonymous": True}, {"rater_model": "embedding", "softmax": True}, {"rater_model": "confusion"}],
    ids=str,
)
def test_a_step_stays_on_the_device_and_never_waits_for_it(dims, head):
    network = OMBAUNet(dims, 1, 2, 3, channels=(4, 8), **head).to("meta")
    step(network, dims, [Augmentation(patch=7, rotation=9, scale=0.1, shift=0.1, warp=0.1, mirror=True, contrast=0.1)])
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.parametrize(
    "name", ["transplant.transplant", "lesions.graft", "lesions.shade", "lesions.flatten", "lesions.decoy"]
)
def test_the_bundles_own_augmentations_never_wait_for_the_device(name):
    network = OMBAUNet(3, 1, 2, 3, channels=(4, 8)).to("meta")
    options = {"plan": load_plan(LIVER)} if name == "lesions.graft" else {}
    step(network, 3, [Script(name, QUBIQ if "transplant" in name else LIVER, share=1, **options)])
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.parametrize("mistake", [lambda image: image + torch.ones(12), lambda image: image * image.max().item()])
def test_the_stand_in_notices_a_tensor_on_the_cpu_and_a_wait(mistake):
    with pytest.raises((AssertionError, RuntimeError)):
        step(OMBAUNet(2, 1, 2, 3).to("meta"), 2, [lambda batch: batch | {"image": mistake(batch["image"])}])
