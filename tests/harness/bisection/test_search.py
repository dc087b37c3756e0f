"""Which revisions a bisection tries, and what it makes of each comparison."""

import itertools

import pytest
from support import make_cell

from gradmark.bisection.goal import Goal
from gradmark.bisection.search import Bracket, Search
from gradmark.diagnostics import Line, quoted
from gradmark.reports.text.bisection import conclusions
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.compare.verdicts import without_numbers
from gradmark.results.record.bisection import Bisection, RevisionGate, SuspectRevisions
from gradmark.results.record.comparison import Change, Comparison
from gradmark.worker.faults import explain


def search_over(levels, unknown=None):
    """Revisions are positions, and one has changed if its level is higher."""

    def judge(role, base, head):
        return (
            unknown[head]
            if head in (unknown or {})
            else ("changed" if levels[int(head)] > levels[int(base)] else "same")
        )

    chain = [*map(str, range(len(levels)))]
    return list(Search(judge, lambda parent, revision: []).changes(chain))


def test_every_pair_of_slowdowns_is_found_in_order():
    for places in itertools.combinations_with_replacement(range(1, 9), 2):
        levels = [sum(at >= place for place in places) for at in range(9)]
        expected = [Bracket(str(at - 1), [str(at)], True) for at in sorted(set(places))]
        assert search_over(levels) == expected


@pytest.mark.parametrize("state", ["skipped", "undecided"])
def test_a_revision_without_an_answer_is_never_taken_for_good(state):
    for culprit, unknown in itertools.product(range(1, 9), range(1, 8)):
        [found] = search_over([at >= culprit for at in range(9)], {str(unknown): state})
        suspects = {unknown, unknown + 1} if culprit - unknown in (0, 1) else {culprit}
        assert found.suspects == [*map(str, sorted(suspects))]


def test_a_timeout_is_slow_and_an_interval_over_the_threshold_is_undecided():
    def timed(verdict, ratio, ci):
        return Comparison(make_cell().identity, verdict, time=Change(verdict, ratio, ci, 1.05))

    slower = Goal.of(timed("regressed", 1.2, [1.1, 1.3]))
    faster = Goal.of(timed("improved", 0.7, [0.6, 0.8]))
    timeout = Comparison(make_cell().identity, "broken", head_status="timeout")
    assert (slower.state(timeout), faster.state(timeout)) == ("changed", "same")
    assert slower.state(timed("inconclusive", 1.02, [0.9, 1.15])) == "undecided"
    assert faster.state(timed("unchanged", 0.96, [0.9, 1.02])) == "undecided"
    assert faster.state(timed("unchanged", 0.99, [0.97, 1.01])) == "same"


def test_one_cells_culprit_does_not_hide_that_another_is_undecided():
    found, noisy = (make_cell(name).identity for name in ("jax-reverse", "torch-reverse"))
    steps = [
        RevisionGate("ends", "a", "b", "", "changed", "time", Comparison(found, "regressed")),
        RevisionGate(
            "ends", "a", "b", "", "undecided", "time", Comparison(noisy, "inconclusive", "noise")
        ),
    ]
    suspects = [SuspectRevisions(found, "regressed", "a", ["b"], ["a change"], True)]
    _, doubt = conclusions(Bisection("a", "b", None, steps, suspects))
    assert doubt.headline.endswith("torch-reverse may change between the two ends.")


def test_a_small_change_halves_the_threshold_and_another_compilation_does_not():
    time = Change("regressed", 1.0609, [1.05, 1.07], 1.05, 1.0, 1.0609)
    compiling = Change("regressed", 1.0, [0.9, 1.1], 1.25, 2.0, 2.0)
    goal = Goal.of(Comparison(make_cell().identity, "regressed", time=time, compile=compiling))
    searching = goal.searching(DEFAULTS)
    assert searching["time"].share == pytest.approx(0.03)
    assert searching["compile"] == DEFAULTS["compile"]


def broken_by(error, line):
    cause = explain(error).located(Line(f"kernel.py:{line}", f"y = f{line}(x)"))
    head = make_cell(status="error").explained(cause, [], "command")
    return without_numbers(make_cell(), head)


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ValueError("/tmp/b/w.npy has 12 rows"), "changed"),
        (ValueError("/tmp/a/w.npy is empty"), "skipped"),
        (TypeError("/tmp/a/w.npy has 3 rows"), "skipped"),
    ],
)
def test_one_exception_is_known_again_with_other_paths_lines_and_numbers(error, state):
    goal = Goal.of(broken_by(ValueError("/tmp/a/w.npy has 3 rows"), line=4))
    assert goal.state(broken_by(error, line=9)) == state


def test_a_break_from_a_record_without_diagnostics_is_known_by_its_status():
    ends = Comparison(make_cell().identity, "broken", head_status="error")
    ends = ends.explained([quoted("it worked in the base, and now is error: ValueError: bad")])
    assert Goal.of(ends).state(broken_by(ValueError("bad"), line=4)) == "changed"
