import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import make_cell

from gradmark.errors import UsageError
from gradmark.gate.config import load_policy
from gradmark.results.compare import matching, sequential, verdicts
from gradmark.results.compare.sequential import Stage, decide
from gradmark.results.compare.stored_runs import compare_runs
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.record.comparison import Change, Comparison, ComparisonSet
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run


def sequential_verdict(rng, slowdown, cells, spread):
    blocks = []
    for number, size in enumerate((3, 2, 3, 4, 4), start=1):
        base, head = rng.lognormal(rng.normal(0, 0.3), spread, (2, size))  # the machine drifts
        blocks.append((base, slowdown * head))
        verdict = decide(blocks, DEFAULTS["time"], Stage(number, cells)).verdict
        if verdict != "inconclusive":
            break
    return verdict


@pytest.mark.parametrize("spread", [0.03, 0.2])
def test_false_alarms_stay_under_one_in_a_hundred_gates_however_noisy(spread):
    rng = np.random.default_rng(0)
    gates = [[sequential_verdict(rng, 1, 10, spread) for _ in range(10)] for _ in range(400)]
    assert sum("regressed" in gate for gate in gates) <= 4


def test_slowdowns_are_caught_and_speed_ups_are_named():
    rng = np.random.default_rng(0)
    assert [sequential_verdict(rng, 1.1, 40, 0.03) for _ in range(400)].count("regressed") >= 380
    assert {sequential_verdict(rng, 1.25, 40, 0.03) for _ in range(400)} == {"regressed"}
    assert sequential_verdict(rng, 0.5, 1, 0.01) == "improved"


def test_the_first_look_is_students_interval():
    base, head = [1.0, 1.1, 0.95], [1.2, 1.25, 1.1]
    expected = stats.ttest_ind(np.log(head), np.log(base)).confidence_interval(0.98)
    assert np.log(decide([(base, head)], DEFAULTS["time"], Stage(1, 1)).ci) == pytest.approx(
        expected
    )
    assert math.fsum(Stage(number, 1).share for number in range(1, 10_000)) < 1


def test_the_verdict_can_be_read_off_the_interval():
    rng, seen = np.random.default_rng(0), set()
    for spread, factor in rng.lognormal([-3, 0], [1, 0.3], (2000, 2)):
        base, head = rng.lognormal(0, spread, (2, 3))
        change = decide([(base, factor * head)], DEFAULTS["time"], Stage(1, 40))
        (low, high), limit = change.ci, change.limit
        seen.add(change.verdict)
        assert (change.verdict == "regressed") == (change.ratio > limit and low > 1)
        assert (change.verdict == "improved") == (change.ratio < 1 / limit and high < 1)
        assert change.verdict != "unchanged" or high < limit
        assert change.verdict != "inconclusive" or low < limit <= high
    assert len(seen) == 4


def test_the_processes_that_an_undecided_cell_asks_for_do_decide_it():
    def block(size):
        logs = np.linspace(-1, 1, size)
        times = np.exp(0.05 * logs / logs.std(ddof=1))
        return times, 1.01 * times

    blocks, changes = [], []
    while not changes or changes[-1].verdict == "inconclusive":
        blocks.append(block(sequential.batch_size(len(blocks))))
        changes.append(decide(blocks, DEFAULTS["time"], Stage(len(blocks), 1)))
    needed = sequential.processes_needed(blocks[:1], DEFAULTS["time"], Stage(1, 1))
    assert needed == sum(len(base) for base, _ in blocks) > 8


@pytest.mark.parametrize(
    ("metric", "base", "head", "verdict"),
    [
        ("memory", 1e6, 1.1e6, "regressed"),
        ("memory", 1e6, 1.04e6, "unchanged"),
        ("memory", 1000, 9000, "unchanged"),
        ("memory", 0, 1e6, "regressed"),
        ("compile", 0, 0.05, "unchanged"),
        ("compile", 2, 3, "regressed"),
    ],
)
def test_thresholds_and_their_floors(metric, base, head, verdict):
    assert decide([([base] * 3, [head] * 3)], DEFAULTS[metric], Stage(1, 1)).verdict == verdict


def test_what_a_round_does_to_every_process_cancels():
    drift = np.random.default_rng(0).uniform(1, 2, 60)
    times = sequential.process_times([dict(enumerate(level * drift)) for level in (1, 1, 1.1, 1.1)])
    assert np.divide(times, times[0]) == pytest.approx([1, 1, 1.1, 1.1])


def test_strict_fails_any_inconclusive_cell_and_a_stopped_gate_never_passes():
    undecided = Comparison(make_cell().identity, "inconclusive", time=Change(ratio=1.04))
    findings = ComparisonSet([undecided], "base", "head")
    assert findings.verdict == "inconclusive"
    assert replace(findings, strict=True).verdict == "fail"
    assert replace(findings, complete=False).verdict == "fail"


@pytest.mark.parametrize(("seconds", "verdict"), [(0.35, "inconclusive"), (2.0, "regressed")])
def test_a_cell_cannot_escape_the_gate_by_becoming_an_estimate(seconds, verdict):
    head = make_cell(time_s=seconds, status="estimated")
    assert verdicts.without_numbers(make_cell(time_s=0.25), head).verdict == verdict


def test_cells_match_after_a_problem_gains_a_parameter():
    old = make_cell(params={"n": 3}).identity
    other, usual = (make_cell(params={"n": 3, "k": k}).identity for k in (2, 1))
    assert matching.match([old], [other, usual], {"p": {"k": 1}}) == [(None, other), (old, usual)]


def stored(cpu="A", jax="0.9", **figures):
    figures = {"time_s": 1.0, "peak_bytes": 10**6, "compile_s": 1.0, "compiles": 1, **figures}
    environment = {"id": "e", "cpu": cpu, "versions": {"jax": jax}}
    cell = make_cell(environment="e", memory_method="memray", **figures)
    return Run(Path("run"), Header(), {"e": environment}, [cell])


@pytest.mark.parametrize(
    ("head", "metric", "verdict"),
    [
        (stored(time_s=1.2), "time", "inconclusive"),
        (stored(time_s=2.0), "time", "regressed"),
        (stored(time_s=2.0, cpu="B"), "time", "inconclusive"),
        (stored(peak_bytes=1_100_000, cpu="B"), "memory", "regressed"),
        (stored(compiles=2), "compile", "regressed"),
    ],
)
def test_stored_runs_are_compared_only_as_far_as_they_can_be(head, metric, verdict):
    [comparison] = compare_runs(stored(), head, lambda cell: DEFAULTS).comparisons
    assert comparison.metrics[metric].verdict == comparison.verdict == verdict


def test_every_difference_between_the_runs_environments_is_named():
    findings = compare_runs(stored(), stored(cpu="B", jax="0.10"), lambda cell: DEFAULTS)
    assert findings.differences == ["cpu: A → B", "jax: 0.9 → 0.10"]


def test_the_most_specific_threshold_wins(project):
    project.write("other.py", "import gradmark\ndef elsewhere(xp): ...")
    project.write(
        "pyproject.toml",
        """
        [tool.gradmark]
        time = "6%"
        memory-floor = "1MiB"
        problems.p = { time = "9%", backends.jax-eager.time = "10%" }
        problems.elsewhere.compile-floor = "50ms"
        backends = { jax-rule.time = "8%", jax.time = "7%" }
        """,
    )
    policy = load_policy(project.folder, ["p"], None)
    cells = [
        ("q", "torch-rule"),
        ("q", "jax-eager"),
        ("q", "jax-rule"),
        ("p", "jax-rule"),
        ("p", "jax-eager"),
    ]
    shares = [policy(make_cell(backend, problem=name))["time"].share for name, backend in cells]
    assert shares == [0.06, 0.07, 0.08, 0.09, 0.10]
    assert policy(make_cell())["memory"].floor == 1 << 20
    assert load_policy(project.folder, ["p"], "2%")(make_cell())["time"].share == 0.02


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('tmie = "5%"', "Did you mean time"),
        ("time = 0.05", "such as 5%"),
        ('time-floor = "3"', "such as 0.2us"),
        ('backends.jax-revers.time = "5%"', "Did you mean jax-reverse"),
        ('problems.softpuls.time = "5%"', "Did you mean softplus"),
        ("problems = 3", "must be a table"),
        ("time = ", "line 2"),
    ],
)
def test_a_mistyped_setting_is_an_error(project, line, message):
    project.write("pyproject.toml", f"[tool.gradmark]\n{line}\n")
    with pytest.raises(UsageError, match=message):
        load_policy(project.folder, ["softplus"], None)


def test_the_sampling_error_is_the_spread_of_identical_processes():
    rng = np.random.default_rng(0)
    race = [dict(enumerate(rng.lognormal(0, 0.2, 100))) for _ in range(300)]
    spread = np.std(np.log(sequential.process_times(race)))
    assert sequential.sampling_error(race) == pytest.approx(spread, rel=0.15)
