"""What a history says of changes that were planted in it, and of noise."""

import math
from pathlib import Path

import numpy as np
import pytest
from support import make_cell

from gradmark.reports.text import history as words
from gradmark.results.history.histories import handovers, histories
from gradmark.results.record.header import Git, Header
from gradmark.results.record.run import Run

MIB = 1 << 20


def run(number, *cells, commit=None, **environment):
    git = Git(f"c{number if commit is None else commit:06}", f"{2000 + number}-01-01T00:00:00Z")
    return Run(Path(f"{number}.jsonl"), Header(git=git), {"e": environment}, list(cells))


def cell(seconds=1e-3, backend="jax-reverse", **fields):
    usual = {"peak_bytes": MIB, "memory_method": "memray", "environment": "e", "host": "a"}
    return make_cell(backend, seconds and float(seconds), margin=0.04, **usual | fields)


def runs_of(cells):
    return [run(number, each) for number, each in enumerate(cells)]


def shifts(cells):
    [found] = histories(runs_of(cells))
    return found.lines[0].shifts


def said(runs):
    [found] = histories(runs)
    return [finding.text for finding in words.findings(found)]


def stepped(count, at, ratio):
    return np.where(np.arange(count) >= at, ratio, 1.0)


@pytest.mark.parametrize("count", [2, 3, 4, 7, 20])
@pytest.mark.parametrize("ratio", [0.3, 1.5, 5])
def test_a_step_in_time_is_found_at_every_position(count, ratio):
    rng = np.random.default_rng(count)
    for at in range(1, count):
        [shift] = shifts(map(cell, rng.lognormal(0, 0.02, count) * stepped(count, at, ratio)))
        assert (shift.earliest, shift.latest) == (at, at)
        assert shift.ratio == pytest.approx(ratio, rel=0.1)
        if at == count - 1:
            assert shift.doubt == "last run"
        elif ratio != 1.5:
            assert shift.is_clear


@pytest.mark.parametrize("before", [0, MIB])
def test_a_step_in_memory_is_found_at_every_position(before):
    for at in range(1, 6):
        [shift] = shifts(cell(peak_bytes=before if n < at else 2 * MIB) for n in range(6))
        assert (shift.metric, shift.position, shift.is_clear) == ("memory", at, True)


def test_two_steps_are_told_apart_wherever_they_are():
    rng = np.random.default_rng(0)
    for first in range(1, 7):
        for second in range(first + 1, 8):
            times = rng.lognormal(0, 0.02, 8) * stepped(8, first, 2) * stepped(8, second, 3)
            found = shifts(map(cell, times))
            assert [(it.earliest, it.latest) for it in found] == [(first, first), (second, second)]
            assert [it.ratio for it in found] == pytest.approx([2, 3], rel=0.1)


@pytest.mark.parametrize("count", [6, 25])
@pytest.mark.parametrize("noise", [0.03, 0.08])  # separate runs differ by that much
def test_noise_raises_few_alarms_and_hides_no_large_step(count, noise):
    rng = np.random.default_rng(0)
    alarms = [shifts(map(cell, rng.lognormal(0, noise, count))) for _ in range(100)]
    assert sum(any(shift.is_clear for shift in found) for found in alarms) <= 3
    assert sum(map(bool, alarms)) <= 15
    for at in range(1, count):
        found = shifts(map(cell, rng.lognormal(0, noise, count) * stepped(count, at, 3)))
        worst = max(found, key=lambda shift: shift.ratio)
        assert (worst.earliest, worst.latest) == (at, at)


def test_a_creep_is_found_and_blamed_on_no_one_commit():
    growth = 1.02 ** np.arange(20)
    for cells in (map(cell, growth), (cell(peak_bytes=int(MIB * it)) for it in growth)):
        [text] = said(runs_of(cells))
        assert "1.46×" in text and "somewhere from c000001 to c000019" in text


def test_a_change_that_was_undone_is_not_said_to_last():
    assert said(runs_of(map(cell, [1, 1, 3, 3, 1, 1])))[0].startswith(
        "jax-reverse takes 3.00× as long from c000002 until c000004"
    )
    [text] = said(runs_of(map(cell, [1, 1, 3, 1, 1])))
    assert "may take 3.00× as long at c000002" in text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"seconds": None, "status": "timeout"}, "times out"),
        ({"seconds": None, "status": "oom"}, "runs out of memory"),
        ({"seconds": None, "status": "crashed"}, "crashes"),
        ({"seconds": None, "status": "unsupported"}, "is unsupported"),
        ({"status": "wrong"}, "is wrong"),
        ({"status": "estimated"}, "is too slow to run whole"),
        ({"check": "none"}, "is not checked"),
        ({"patches": ["inductor-stored-zeros"]}, "depends on gradmark's patches"),
    ],
)
def test_a_change_of_status_is_found_at_every_position(fields, expected):
    for at in range(1, 5):
        runs = runs_of(cell(**fields) if number >= at else cell() for number in range(5))
        assert said(runs) == [f"jax-reverse {expected} from c00000{at} on."]
    assert said(runs_of([cell(), cell(**fields), cell(), cell()])) == [
        f"jax-reverse {expected} from c000001 until c000002.",
        "jax-reverse works from c000002 on.",
    ]


def test_the_worst_finding_comes_first():
    def cells(is_later):
        ratios = {"a-rule": 0.1, "b-rule": 1.3, "c-rule": 9, "d-rule": 2}
        found = [cell(ratio if is_later else 1, backend) for backend, ratio in ratios.items()]
        return [*found, cell(backend="e-rule", status="wrong" if is_later else "ok")]

    texts = said([run(number, *cells(number > 2)) for number in range(6)])
    assert [text[0] for text in texts] == ["e", "c", "d", "b", "a"]


def test_only_runs_that_show_steadiness_have_no_finding():
    steady = runs_of(map(cell, [1, 1.02, 0.99, 1.01, 1]))
    assert said(steady) == []
    assert "too few to show" in said(steady[:3])[0]
    assert "not measured after c000004" in said([*steady, run(5, cell(params={"n": 9}))])[0]
    assert "times out in every run" in said(runs_of([cell(None, status="timeout")] * 5))[0]
    scattered = [math.exp(0.15 * sign) for sign in (0, 1, -1, 0.5, -0.5, 1, -1, 0, 1, -1, 0)]
    assert "too noisy" in said(runs_of(map(cell, scattered)))[0]
    coarse = cell(peak_bytes=9 * MIB, memory_method="rss (coarse)")
    assert "may need 9.00× the memory" in said(runs_of([cell()] * 3 + [coarse] * 2))[0]


def test_a_commit_is_not_blamed_for_what_it_may_not_have_done():
    def rerun(number):
        versions = {"jax": "2" if number > 2 else "1"}
        return run(number, cell(3 if number > 2 else 1), commit=min(number, 2), versions=versions)

    [text] = said([*map(rerun, range(6))])
    assert "same commit" in text and "jax 1 → 2" in text

    runs = [run(n, cell(1, "a-rule"), cell(3 if n > 2 else 1)) for n in range(7)]
    del runs[3].cells[1]
    assert "somewhere from c000003 to c000004" in said(runs)[0]


def test_a_change_of_machine_is_a_gap_unless_one_machine_spans_it():
    def gaps(hosts):
        found = handovers(runs_of(cell(host=host) for host in hosts))
        return [(each.before.label, each.after.label) for each in found]

    assert gaps("aaabbb") == [("c000002", "c000003")]
    assert gaps("abc") == [("c000001", "c000002")]
    assert gaps("ababab") == gaps("aaa") == []
