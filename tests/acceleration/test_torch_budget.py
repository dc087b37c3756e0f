"""When calls without a program get one. The seconds are made up."""

import pytest

from gradmark.acceleration.torch.budget import FREE_TRACINGS, Budget, Work

CALL_S, REHEARSING_S = 0.001, 0.01


def spent_s(digests, work, cost_s, saved_s=0.0):
    """The time that goes to programs, in a job of calls that have these digests."""
    budget, done = Budget(), set()
    budget.open(REHEARSING_S)
    budget.saved_s = saved_s
    for digest in digests:
        if digest in done:
            continue
        misses = budget.count(digest)
        if budget.is_due(misses, work):
            budget.pay(misses, work, cost_s)
            done.add(digest)
        else:
            budget.note_the_original(misses, CALL_S)
    return len(done) * cost_s


def test_lengths_that_never_recur_cost_nothing():
    assert spent_s(range(10_000), Work.TRACING, 0.04) == 0


@pytest.mark.parametrize("digests", [[n // 5 for n in range(20_000)], [*range(200)] * 100])
def test_lengths_that_save_nothing_take_a_small_share_of_the_job(digests):
    spent = spent_s(digests, Work.TRACING, 0.04) - FREE_TRACINGS * 0.04
    assert 0 < spent < 0.03 * len(digests) * CALL_S


def test_compiling_waits_until_it_is_paid_for():
    assert spent_s([0] * 100, Work.COMPILING, 2.0) == 0
    assert spent_s([0] * 100, Work.COMPILING, 2.0, saved_s=10.0) == 2.0
    assert spent_s([0] * 2000, Work.COMPILING, 2.0) == 2.0
