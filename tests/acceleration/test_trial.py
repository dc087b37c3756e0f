"""The check, the race and the report, on functions of NumPy's arrays."""

import itertools

import numpy as np
import pytest

from gradmark.acceleration.examples import like
from gradmark.acceleration.parts import Part, part_of
from gradmark.acceleration.racing import race as real_race
from gradmark.acceleration.trial import Runner, trial
from gradmark.compiler.compiling import Fused

X = np.array([0.5, -1.0, 2.0])


def squares(arrays):
    x, y = arrays
    return [np.sum(x * x) + 1e-6 * np.sum(y * y)], [2 * x, 2e-6 * y]


def tried(candidate, original=squares, arrays=(X, X), **options):
    runners = (Runner(each, lambda count: None) for each in (original, candidate))
    return trial(*runners, arrays, [0, 1], ["x", "y"], **options)


def with_gradient(change):
    def evaluate(arrays):
        outputs, gradients = squares(arrays)
        return outputs, change(*gradients)

    return evaluate


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, y: [x * (1 + 1e-7), y], "the gradient for x differs"),
        (lambda x, y: [x, 0 * y], "the gradient for y differs"),  # however small beside x's
        (lambda x, y: [2 * X, y], "at nearby arguments"),
        (lambda x, y: [x * [1, np.nan, 1], y], "NaNs or infinities"),
        (lambda x, y: [x.astype(np.float32), y], "shape or dtype"),
    ],
)
def test_a_wrong_kernel_is_left_without_a_race(race, change, words):
    report = tried(with_gradient(change))
    assert not report.accelerated
    assert words in report.reason
    assert (report.time_ratio, race.count) == (None, 0)


def test_a_fault_that_is_hidden_at_zero_is_found_nearby():
    assert not tried(with_gradient(lambda x, y: [2 * x, y]), arrays=(0 * X, 0 * X)).accelerated


def test_round_off_is_allowed_where_the_gradient_cancels():
    def at_its_minimum(order):
        def evaluate(arrays):
            x, y = arrays
            terms = x[0] - np.linspace(-0.3, 1.3, 1001)[::order]
            return [np.sum(terms**2)], [np.array([2 * np.cumsum(terms)[-1], 0, 0]), 0 * y]

        return evaluate

    assert at_its_minimum(1)([X, X])[1][0][0] != at_its_minimum(-1)([X, X])[1][0][0]
    assert tried(at_its_minimum(1), at_its_minimum(-1)).accelerated


def test_a_chaotic_function_cannot_be_checked():
    def chaos(start):
        def evaluate(arrays):
            x = abs(arrays[0]) / 3 * start
            for _ in range(200):
                x = 3.9 * x * (1 - x)
            return [x.sum()], [x, 0 * x]

        return evaluate

    assert "round-off alone" in tried(chaos(1 + 2e-16), chaos(1)).reason


def test_nothing_is_trusted_on_the_strength_of_nans():
    undefined = with_gradient(lambda x, y: [x * np.nan, y])
    assert "not finite" in tried(undefined, undefined).reason


@pytest.mark.parametrize(("new_s", "wins"), [(0.9, True), (0.92, False), (3.0, False)])
def test_the_kernel_must_win_by_a_tenth(race, new_s, wins):
    race.own_s, race.new_s = 1.0, new_s
    report = tried(squares)
    assert (report.accelerated, report.time_ratio) == (wins, new_s)
    assert (report.reason is None) == wins


def test_a_verdict_is_kept_under_its_key(race):
    first = tried(squares, key="a")
    assert tried(None, None, key="a") == first
    assert race.count == 1
    tried(squares, key="b")
    assert race.count == 2


def test_a_race_is_not_misled_by_compiling_or_by_a_busy_spell():
    now, batches = [0.0], itertools.count()

    def costing(seconds):
        def run(count):
            slowness = {0: 1e4, 1: 1e4}.get(batch := next(batches), 5 if 14 < batch < 20 else 1)
            now[0] += 1e-5 + count * seconds * slowness

        return run

    own_s, new_s = real_race(costing(3e-6), costing(2e-6), lambda: (now[0], now[0]))
    assert (own_s, new_s) == pytest.approx((3e-6, 2e-6), rel=0.01)


@pytest.mark.parametrize(("cores", "own_s"), [(0.01, 1e-6), (4, 1e-4), (0, 1e-4)])
def test_waiting_for_a_core_does_not_count_but_more_cores_do(cores, own_s):
    clocks = np.zeros(2)

    def using(cores):
        def run(count):
            clocks[:] += count * 1e-4 * np.array([1, cores])

        return run

    assert real_race(using(cores), using(1), lambda: (*clocks,)) == pytest.approx((own_s, 1e-4))


def test_the_report_gives_the_gain_the_error_and_the_parts():
    def loss(x, i):
        return [(x[i] ** 2).sum()]

    part = part_of(Fused(loss, 1, "float64").trace([X, np.arange(2)]))
    line = loss.__code__.co_firstlineno + 1
    assert str(tried(squares, parts=[part])).splitlines() == [
        "Accelerated: value and gradient are 10.0× as fast, 100 µs in place of 1.00 ms.",
        "Checked: the relative error is at most 0.0e+00.",
        f"Compiled: arithmetic with 1 gather (test_trial.py:{line})",
    ]


def test_float32_inside_a_kernel_is_allowed_its_round_off():
    rounded = with_gradient(lambda x, y: [x * (1 + 1e-7), y])
    assert tried(rounded, parts=[Part("arithmetic", has_float32=True)]).accelerated


def test_examples_at_another_shape_keep_their_rows():
    rows, mask = like([np.eye(2)], [np.empty((3, 2), np.float32), np.empty(2, bool)])
    assert rows.dtype == np.float32
    assert rows.tolist() == [[1, 0], [0, 1], [1, 0]]
    assert mask.all()
