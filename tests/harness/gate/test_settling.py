"""How a gate spends its budget, and what it says, for figures that are made up and exact."""

import pytest
from measurers import costing
from repositories import GATE, PROBLEM, commit, make_repository


@pytest.fixture
def gate(project, made_up):
    """The cells of a gate between two kernels."""

    def cells(base, head, options="", status=0):
        make_repository(project, kernel=base)
        project.write("mylib/kernel.py", head)
        return project.cells(f"{GATE} --base HEAD {options}", status)

    return cells


def sizes_of(races):
    """Of each race: the problem's size, and the processes a side or that it was profiled."""
    return [
        (entries[0][1].identity.params["n"], "profiled" if config.profiled else len(entries) // 2)
        for entries, config in races
    ]


@pytest.mark.parametrize(
    ("ratio", "verdict", "status"),
    [(1.04, "unchanged", 0), (1.06, "regressed", 1), (0.9, "improved", 0)],
)
def test_a_clear_verdict_takes_one_batch(gate, ratio, verdict, status):
    [cell] = gate(costing(time_s=1.0), costing(time_s=ratio), status=status)
    assert (cell["verdict"], cell["processes"]) == (verdict, 3)
    assert cell["time"]["ratio"] == pytest.approx(ratio)


def test_undecided_cells_take_turns_while_the_budget_lasts(gate, made_up):
    noisy = costing(spread=1.1)
    # A process takes a second, so these batches take 6 + 6 + 4 + 4 + 6, and the next does not fit.
    cells = gate(noisy, noisy, "--param n=1,2 --budget 30 --strict", 1)
    assert sizes_of(made_up) == [(1, 3), (2, 3), (1, 2), (2, 2), (1, 3)]
    assert {cell["verdict"] for cell in cells} == {"inconclusive"}
    [short] = [cell for cell in cells if cell["params"]["n"] == 2]
    needed = short["time"]["needs"]
    start, _, more_s = short["reason"].removesuffix(" s").partition(", so raise --budget by ")
    assert start == f"time undecided: about {needed} processes a side would decide it, and it had 5"
    assert 0 <= int(more_s) - 2 * (needed - 5) <= 10


def test_every_cell_gets_a_batch_without_a_budget(gate, made_up):
    gate(costing(spread=1.3), costing(spread=1.3), "--param n=1,2 --budget 0", 1)
    assert sizes_of(made_up) == [(1, 3), (2, 3)]


def test_regressions_are_profiled_once_every_cell_has_its_verdict(gate, made_up):
    base = costing(time_s=3.0, ops={"sine": 1.0, "sum": 2.0})
    head = costing(time_s=7.0, ops={"sine": 5.0, "sum": 2.0})
    cells = gate(base, head, "--param n=1,2", 1)
    assert sizes_of(made_up) == [(1, 3), (2, 3), (1, "profiled"), (2, "profiled")]
    grown = {"name": "sine", "phase": None, "line": None, "base_s": 1.0, "head_s": 5.0}
    assert [cell["changes"] for cell in cells] == [[grown], [grown]]


def test_a_side_that_cannot_be_profiled_changes_no_verdict(gate):
    [cell] = gate(costing(time_s=1.0), costing(time_s=2.0), status=1)
    assert cell["verdict"] == "regressed"
    assert cell["reason"].endswith("; it could not be profiled: its profiler saw no operation")


def test_a_regression_does_not_wait_for_an_undecided_metric(gate):
    [cell] = gate(costing(spread=1.1), costing(spread=1.1, mebibytes=1), status=1)
    assert (cell["verdict"], cell["processes"]) == ("regressed", 3)
    assert "would decide it, but the cell had regressed after 3" in cell["reason"]


def test_a_base_that_cannot_run_is_not_taken_for_a_new_cell(project, made_up):
    make_repository(project)
    project.write("benchmarks/p.py", "1 / 0\n" + PROBLEM)
    commit(project)
    project.write("benchmarks/p.py", PROBLEM)
    [cell] = project.cells(f"{GATE} --base HEAD", 1)
    assert (cell["verdict"], cell["too_uncertain"]) == ("inconclusive", True)
    assert "ZeroDivisionError" in cell["reason"]


def test_a_gate_that_compared_nothing_never_passes(project, made_up):
    make_repository(project)
    project.write("new.py", PROBLEM)
    shown = project.bench("gate --problem new.py --backend numpy-rule --base HEAD", 1).stdout
    assert "Fail: 1 new, and nothing was compared." in shown
    assert [config.timed for _, config in made_up] == [False]
