import numpy as np
import pytest

from multirater.data.votes import Votes
from multirater.metrics.kappa import PairTables, kappa


def two_raters(table):
    labels = [cell for cell, count in np.ndenumerate(table) for _ in range(count)]
    item, rater = np.divmod(np.arange(2 * len(labels)), 2)
    return Votes(item, rater, np.ravel(labels), len(labels), 2, len(table))


def test_cohens_and_fleiss_kappa_of_a_worked_table():
    """They agree on 0.7. Chance gives 0.5 by their own shares, and 0.505 by their pooled ones."""
    votes = two_raters([[20, 5], [10, 15]])
    assert (kappa(votes), kappa(votes.as_one_rater())) == pytest.approx((0.4, 0.195 / 0.495))
    assert PairTables.from_votes(votes).kappas()[0] == pytest.approx([0.4])


def test_weighted_kappa_counts_the_square_of_the_grades_between():
    """The mean squared difference is 1/4, and by chance 11/16 + 1/2 + 1/16."""
    votes = two_raters([[1, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert kappa(votes, weighted=True) == pytest.approx(0.8)
    assert PairTables.from_votes(votes).kappas(weighted=True)[0] == pytest.approx([0.8])


def test_kappa_is_unknown_where_all_labels_are_alike():
    votes = two_raters([[3, 0], [0, 0]])
    assert np.isnan([kappa(votes), *PairTables.from_votes(votes).kappas().ravel()]).all()
