import numpy as np
import pytest
from ignite.engine import Engine

from files import square
from multirater.data.plan import Plan
from multirater.training.batches import CloseUp, ExampleCache, collate, training_loader


def examples(mask, count=3):
    return ExampleCache(range(count), lambda k: {"image": np.full((1, 16, 16), k), "masks": mask[None, None]})


def test_an_epoch_shows_small_data_sets_again_and_evenly():
    shown = [
        int(image[0, 0, 0]) for batch in training_loader(examples(square(0, 0)), 4, 10) for image in batch["image"]
    ]
    assert sorted(shown) == [0] * 4 + [1] * 4 + [2] * 4


def test_cases_with_fewer_raters_are_padded_with_absent_ones():
    batch = collate([{"present": np.ones((1, count), bool)} for count in (1, 3)])
    assert batch["present"].tolist() == [[[True, False, False]], [[True, True, True]]]


@pytest.mark.parametrize(("mask", "sizes"), [(square(4, 12), [8, 8, 8, 16]), (square(3, 12), [16] * 4)])
def test_close_ups_come_first_and_only_if_they_hold_the_masks(mask, sizes):
    dataset, seen = examples(mask), []
    engine = Engine(lambda _, batch: seen.append(batch["masks"].shape[-1]))
    CloseUp(Plan(2, 1, {}, [], field=16), dataset, share=0.75).attach(engine)
    engine.run(training_loader(dataset, 2, 1), max_epochs=2)
    assert seen == sizes
