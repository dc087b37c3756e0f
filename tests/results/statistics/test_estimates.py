import numpy as np
import pytest

from gradmark.results.statistics import estimates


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
