import pytest

from multirater.errors import InputError
from multirater.system.workers import attempts, each_result


def doubled(number):
    if number == 3:
        raise InputError("3 is faulty.")
    return 2 * number


@pytest.mark.parametrize(("cores", "fork_from"), [("1", None), ("2", None), ("2", 1)])
def test_outcomes_keep_their_order_with_threads_and_processes(monkeypatch, cores, fork_from):
    monkeypatch.setenv("OMP_NUM_THREADS", cores)
    outcomes = list(attempts(doubled, range(40), "Doubling", fork_from))
    assert str(outcomes.pop(3)) == "3 is faulty."
    assert outcomes == [2 * number for number in range(40) if number != 3]


def test_a_fault_is_raised_after_the_other_results():
    results = []
    with pytest.raises(InputError, match="3 is faulty"):
        results.extend(each_result(doubled, range(5), "Doubling"))
    assert results == [0, 2, 4, 8]
