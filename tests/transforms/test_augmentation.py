from dataclasses import replace

import pytest
import torch

from files import LIVER, QUBIQ
from multirater.bundle import Script, load_plan
from multirater.transforms.augmentation import Augmentation


def applied(transform, image, masks=None, present=True):
    masks = image[:, None] if masks is None else masks
    batch = {"image": image, "label": masks, "present": torch.full(masks.shape[:3], present)}
    changed = transform(batch | {"rater": torch.zeros(len(image), 1)})
    return changed["image"], changed["label"]


@pytest.mark.parametrize("shape", [(12, 12), (10, 14), (8, 10, 6)])
def test_images_and_masks_move_together(shape):
    image = torch.rand(4, 1, *shape)
    change = Augmentation(patch=8, rotation=40, scale=0.2, stretch=0.1, shift=0.1, warp=0.05, mirror=True)
    moved, masks = applied(change, image)
    assert moved.shape[2:] == tuple(min(size, 8) for size in shape)
    assert torch.equal(moved, masks[:, 0])


@pytest.mark.parametrize("shape", [(9, 14), (8, 11, 6)])
def test_no_change_is_the_default(shape):
    image = torch.rand(2, 1, *shape)
    torch.testing.assert_close(applied(Augmentation(), image)[0], image)


def test_flipping_one_axis_leaves_the_other():
    image = torch.tensor([[1.0, 2], [3, 4]]).expand(20, 1, 2, 2)
    moved = applied(Augmentation(flip=1), image)[0]
    assert moved.round().unique(dim=0).flatten(1).tolist() == [[1, 2, 3, 4], [2, 1, 4, 3]]


def test_rotation_keeps_a_disc_round_in_an_oblong_image():
    x, y = torch.meshgrid(torch.arange(30.0) - 14.5, torch.arange(60.0) - 29.5, indexing="ij")
    blob = torch.exp(-(x**2 + y**2) / 40).expand(8, 1, -1, -1)
    torch.testing.assert_close(applied(Augmentation(rotation=90), blob)[0], blob, atol=0.02, rtol=0)


def test_half_of_the_patches_seek_the_outline_and_keep_their_voxels():
    masks = torch.zeros(200, 1, 1, 100, 81)
    masks[..., 70, 20] = 1
    found = applied(Augmentation(patch=12), masks[:, 0])[1].flatten(1).amax(dim=1)
    assert ((found > 0.999) | (found < 0.001)).all()
    assert found.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("dims", [2, 3])
def test_a_transplant_keeps_the_outlined_tissue_and_hides_the_hosts(dims):
    masks = torch.zeros(2, 1, 1, *[24] * dims)
    masks[0, ..., 3:7, 3:7] = masks[1, ..., 14:18, 14:18] = 1
    image = masks[:, 0] * 10 + torch.tensor([1.0, 2.0]).view(2, *[1] * (dims + 1))
    transplant = Script("transplant.transplant", QUBIQ, share=1)
    moved = applied(transplant, image, masks)[0]
    assert moved[0][masks[0, 0] > 0].median() == 11
    assert (moved[0, ..., 10:, 10:] == 2).all()
    assert torch.equal(applied(transplant, image, masks, present=False)[0], image)


def test_a_graft_puts_the_donors_lesion_inside_the_hosts_organ_with_its_contrast():
    masks = torch.zeros(2, 2, 1, 24, 24)
    masks[:, 0, :, 4:20, 4:20], masks[1, 1, :, 8:12, 8:12] = 1, 1
    image = masks[:, 0] * torch.tensor([0.6, 0.2]).view(2, 1, 1, 1) - 0.3 * masks[:, 1]
    grafted, outlines = applied(Script("lesions.graft", LIVER, share=1, plan=load_plan(LIVER)), image, masks)
    lesion = outlines[0, 1] > 0
    assert torch.equal(grafted[0] != image[0], lesion)
    assert (masks[0, 0][lesion].all(), lesion.any(), torch.equal(outlines[1], masks[1])) == (True, True, True)
    assert 0.2 <= grafted[0][lesion].mean() <= 0.4


def test_a_graft_takes_its_place_from_an_organ_that_excludes_it():
    masks = torch.zeros(2, 2, 1, 24, 24)
    masks[:, 0, :, 4:20, 4:20], masks[1, 1, :, 8:12, 8:12], masks[1, 0, :, 8:12, 8:12] = 1, 1, 0
    plan = replace(load_plan(LIVER), structures={"organ": (1,), "lesion": (2,)})
    _, outlines = applied(Script("lesions.graft", LIVER, share=1, plan=plan), masks[:, 0].clone(), masks)
    assert outlines[0, 1].any()
    assert torch.equal(outlines.sum(dim=1), masks.sum(dim=1))


def test_a_decoy_is_made_of_tissue_outside_the_organ_and_has_no_mask():
    masks, image = torch.zeros(2, 1, 1, 24, 24, 12), torch.full((2, 1, 24, 24, 12), -1.0)
    masks[0, :, :, :12], masks[1] = 1, 1
    image[:, :, :12], image[:, :, 16:, :8] = 0.2, -0.1
    image += torch.rand_like(image) / 100
    images, outlines = applied(Script("lesions.decoy", LIVER, share=1), image, masks)
    assert images[0].numpy() == pytest.approx(-0.1, abs=0.011)
    assert not outlines[0].any()
    assert (torch.equal(images[1], image[1]), torch.equal(outlines[1], masks[1])) == (True, True)


def test_flattening_fades_the_organs_texture_and_leaves_its_lesions_and_surroundings():
    masks, image = torch.zeros(1, 2, 1, 8, 8), torch.rand(1, 1, 8, 8)
    masks[:, 0, :, :6], masks[:, 1, :, :2] = 1, 1
    faded = applied(Script("lesions.flatten", LIVER, share=1), image, masks)[0]
    assert torch.equal(faded != image, masks[:, 0] > masks[:, 1])
    assert faded[..., 2:6, :].mean() == pytest.approx(image[..., 2:6, :].mean())
    assert faded[..., 2:6, :].std() <= image[..., 2:6, :].std() / 2


def test_a_shade_changes_the_first_structure_and_its_lesions_alone():
    masks = (torch.rand(3, 2, 1, 8, 8) < 0.5).float()
    shaded = applied(Script("lesions.shade", QUBIQ, share=1), torch.zeros(3, 1, 8, 8), masks)[0]
    assert torch.equal(shaded != 0, masks.amax(dim=1) > 0)
