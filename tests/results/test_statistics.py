import numpy as np
import pytest
from support import make_cell

from gradmark.results.statistics import estimates
from gradmark.results.statistics.ranking import break_even, rank


def noisy_samples(rng, busy, count=100):
    """True time 1. A process is 2% off, and a neighbour slows a share of the samples."""
    disturbed = np.where(rng.random(count) < busy, rng.uniform(1.05, 1.9, count), 1.0)
    return list(rng.lognormal(0, 0.02) * disturbed * (1 + rng.exponential(0.01, count)))


@pytest.mark.parametrize(
    ("busy", "count"), [(0.0, 60), (0.6, 100), (0.97, 100), (0.5, 6), (0.3, 2)]
)
def test_the_interval_holds_the_true_time_about_95_times_in_100(busy, count):
    rng = np.random.default_rng(0)
    found = [estimates.undisturbed_time(noisy_samples(rng, busy, count)) for _ in range(2000)]
    assert np.mean([each.low <= 1 <= each.high for each in found]) > 0.93


def test_a_quiet_machine_gives_a_narrow_interval_that_is_never_zero():
    estimate = estimates.undisturbed_time([2.0] * 60)
    assert estimate.centre == 2.0
    assert 1.02 < estimate.high / estimate.centre < 1.05


def test_a_disturbed_machine_widens_the_interval_downwards():
    estimate = estimates.undisturbed_time([3.0] * 6, disturbance=1.5)
    assert (estimate.low, estimate.centre) == (2.0, 3.0)


def test_a_neighbour_is_not_taken_for_uneven_work():
    samples = noisy_samples(np.random.default_rng(0), busy=0.45)
    assert not estimates.is_uneven(samples, samples)
    assert not estimates.is_uneven([1.0] * 60, [1.0] * 58 + [200.0] * 2)  # two stalls
    assert estimates.is_uneven([1.0] * 10, [1.0] * 9 + [21.0])


def test_overlapping_cells_tie_but_a_chain_does_not():
    standings = rank([make_cell(time_s=seconds) for seconds in (1.10, 1.0, 1.04, 2.0)])
    assert [(p.seconds, p.rank, p.tied) for p in standings] == [
        (1.0, 1, True),
        (1.04, 1, True),
        (1.10, 3, False),
        (2.0, 4, False),
    ]


def test_only_checked_and_whole_cells_are_ranked():
    cells = [make_cell(time_s=1.0, status=status) for status in ("wrong", "estimated", "ok")]
    assert [standing.cell.status for standing in rank(cells)] == ["ok"]


def test_compiling_pays_once_it_has_caught_up_with_every_rival():
    compiled = make_cell("jax-reverse", 1.0, compile_s=100.0, compiles=1)
    near = make_cell("torch-reverse", 2.0, compile_s=0.0, compiles=0)
    far = make_cell("autograd-reverse", 11.0, compile_s=0.0, compiles=0)
    point = break_even(rank([far, compiled, near]))
    assert (point.calls, point.rival) == (100, near)
    assert break_even(rank([compiled, make_cell("torch-reverse", 1.01)])) is None  # a tie
