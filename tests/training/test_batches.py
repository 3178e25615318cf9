import numpy as np
import pytest
import torch

from files import square
from multirater.bundle import OMBAUNet, TrainingInferer
from multirater.training.batches import collate, training_loader
from multirater.training.cache import ExampleCache


def examples(mask, count=3):
    return ExampleCache(range(count), lambda k: {"image": np.full((1, 16, 16), k), "label": mask[None, None]})


def test_an_epoch_shows_small_data_sets_again_and_evenly():
    shown = [
        int(image[0, 0, 0]) for batch in training_loader(examples(square(0, 0)), 4, 10) for image in batch["image"]
    ]
    assert sorted(shown) == [0] * 4 + [1] * 4 + [2] * 4


def test_cases_with_fewer_raters_are_padded_with_absent_ones():
    batch = collate([{"present": np.ones((1, count), bool)} for count in (1, 3)])
    assert batch["present"].tolist() == [[[True, False, False]], [[True, True, True]]]


def test_most_regions_hold_the_rare_structure_or_the_common_one():
    masks = np.zeros((2, 1, 200, 200), np.uint8)
    masks[0, :, :20, :20], masks[1, :, 150, 150] = 255, 255
    dataset = ExampleCache([0], lambda _: {"image": np.zeros((1, 200, 200)), "label": masks})
    (batch,) = training_loader(dataset, 300, 300, region=16)
    assert batch["image"].shape == (300, 1, 16, 16)
    assert batch["label"].flatten(2).any(dim=2).float().mean(dim=0).tolist() == pytest.approx([1 / 3] * 2, abs=0.07)


def test_gradients_are_right_in_bfloat16_where_the_deepest_level_is_two_voxels_thin():
    network = OMBAUNet(3, 1, 1, 1, channels=[8, 32], bayesian=[])
    batch, gradients = {"image": torch.randn(2, 1, 4, 16, 16)}, []
    for amp in (False, True):
        loss = TrainingInferer(amp)(batch["image"], network, batch)["logits"].float().square().mean()
        gradients += torch.autograd.grad(loss, network.trunks[0].encoder.levels[1][1].conv.weight)
    assert torch.cosine_similarity(*(gradient.flatten() for gradient in gradients), dim=0) > 0.95
