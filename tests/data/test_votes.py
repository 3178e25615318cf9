import numpy as np

from multirater.data.layouts.registry import find_labels


def test_a_subset_keeps_each_items_votes(tmp_path):
    (tmp_path / "labels.csv").write_text("image,a,b\nw,1,2\nx,,\ny,3,\nz,2,2")
    votes = find_labels(tmp_path).votes
    assert votes.on_items(np.array([3, 1, 0, 3])).counts.tolist() == [[0, 2, 0], [0, 0, 0], [1, 1, 0], [0, 2, 0]]
