"""No sentence claims more than its record shows."""

import io

import pytest
from made_up import sampled, timed
from rich.console import Console
from support import make_cell

from gradmark.reports.plots.heat_map import squares
from gradmark.reports.text import rows, summary, sweeps, terminal, workloads
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run
from gradmark.results.statistics import scaling


def sweep_of(leader):
    """`leader` has a cell, or None, for each size. It is ten times as fast as the other."""
    cells = [timed("torch-reverse", 1e-2 * n, params={"n": n}) for n in (1, 2, 4)]
    for n, fields in zip((1, 2, 4), leader, strict=True):
        if fields is not None:
            cells.append(timed("jax-reverse", 1e-3 * n, params={"n": n}, **fields))
    return cells


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "oom"}, "runs out of memory"),
        ({"status": "timeout"}, "times out"),
        ({"status": "wrong"}, "is wrong"),
        ({"status": "estimated"}, "is too slow to run whole"),
        ({"check": "none"}, "is not checked"),
        (None, "was not run"),
    ],
)
def test_the_lead_changes_where_the_leader_is_missing(fields, expected):
    def said(*leader):
        console = Console(file=io.StringIO(), width=300)
        terminal.print_ending(console, Run(None, Header(), cells=sweep_of(leader)))
        return console.file.getvalue().partition("n^p. ")[2].strip()

    leaves = f"jax-reverse {expected} at n=%d, where torch-reverse takes the lead."
    enters = f"jax-reverse takes the lead from torch-reverse at n=%d; it {expected} at n=%d."
    assert said({}, {}, fields) == leaves % 4
    assert said(fields, {}, {}) == enters % (2, 1)
    assert said({}, fields, {}) == f"{leaves % 2} {enters % (4, 2)}"


def test_a_lead_is_said_to_hold_only_where_cells_are_ranked():
    def said(cells):
        [sweep] = scaling.sweeps(cells)
        return sweeps.flips_text(sweep)

    cells = sweep_of([{}] * 3)
    assert said(cells) == "The lead does not change hands over this range."
    cells[2].status = "timeout"
    assert said(cells).endswith("but no two cells are ranked at n=4.")
    cells[5].status = "oom"
    assert said(cells) == "jax-reverse runs out of memory at n=4, where no cell is ranked."
    for cell in cells:
        cell.status = "estimated"
    assert said(cells).startswith("Too few cells are ranked")


@pytest.mark.parametrize("options", [{}, {"patches": True}])
def test_a_patched_cell_is_not_passed_off_as_the_users_own(options):
    patched = timed("torch-compile", 1e-3, patches=["inductor-stored-zeros"], options=options)
    group = [patched, timed("jax-reverse", 2e-3)]
    assert summary.advice(group)[0] == "Use torch-compile (patched)."
    for text in (summary.answer(group), summary.advice(group)[1]):
        assert "without patches, the fastest is jax-reverse, at 2.00 ms" in text
    assert "patch" in rows.lay_out(group).rows[0].texts[2]
    assert squares(group)["torch-compile"].text == "1.00×†"


def test_a_winner_is_not_named_without_a_faster_cell_that_is_unranked():
    group = [timed("jax-reverse", 2e-3), timed("torch-reverse", 1e-4, margin=0.5)]
    assert "torch-reverse may be faster" in summary.answer(group)


def ranks(group):
    return [row.texts[0] for row in rows.lay_out(group).rows]


def test_tied_is_said_only_of_cells_that_are_known_to_be_close():
    close = [make_cell("jax-reverse", 1.0), make_cell("torch-reverse", 1.02)]
    assert (
        summary.answer(close) == "Fastest: jax-reverse, tied with torch-reverse, at 1.00 s a call."
    )
    assert ranks(close) == ["=1", "=1"]

    doubt = "This run could not tell jax-reverse from jax-eager: the intervals are too wide."
    for seconds in (1.01, 1.8):
        wide = [close[0], make_cell("jax-eager", seconds, margin=0.5)]
        assert summary.answer(wide) == f"Fastest: jax-reverse, at 1.00 s a call. {doubt}"
        assert summary.advice(wide) == ("Use jax-reverse.", f"It takes 1.00 s a call. {doubt}")
        assert ranks(wide) == ["?1", "?1"]

    mixed = [*close, wide[1]]
    assert summary.answer(mixed).endswith(f"tied with torch-reverse, at 1.00 s a call. {doubt}")
    assert ranks(mixed) == ["=1", "=1", "?1"]


@pytest.mark.parametrize(
    ("seconds", "margin", "speed"),
    [
        (1.02, 0.03, "as fast"),
        (1.5, 0.5, "1.50× (0.728–2.32) the time"),
    ],  # 0.75 ÷ 1.03, 2.25 ÷ 0.97
)
def test_an_ad_backend_is_as_fast_as_a_rule_only_if_they_are_tied(seconds, margin, speed):
    group = [make_cell("numba-rule", 1.0), make_cell("jax-reverse", seconds, margin)]
    assert f"rule, use jax-reverse: {speed}." in summary.advice(group)[1]


@pytest.mark.parametrize(
    ("seconds", "margin", "lead"),
    [(1.02, 0.03, "tied"), (1.2, 0.3, "could not tell"), (2.0, 0.03, "2.00× (1.88–2.12)")],
)
def test_two_ways_to_run_a_job_are_told_apart_only_as_far_as_their_intervals_allow(
    seconds, margin, lead
):
    def job(padding, *time):
        params = {"padding": padding}
        return make_cell("jax-reverse", *time, op="workload", params=params, choices=["padding"])

    [table] = workloads.tables([job("none", 1.0), job("bucket", seconds, margin)])
    assert table.rows[0][1:4] == ["padding=none", "padding=bucket", lead]


def test_a_hopeless_cell_is_beaten_by_a_gain_with_a_wide_interval():
    group = [sampled("jax-eager", 1000.0), make_cell("jax-reverse", 1.0)]
    assert ranks(group) == ["1", "2"]
    assert "1,000× (485–2,060) as fast as jax-eager" in summary.advice(group)[1]


def test_an_ad_backend_with_few_samples_is_still_named_behind_a_rule():
    group = [make_cell("numba-rule", 1.0), sampled("jax-eager", 1000.0)]
    assert "the fastest AD backend is jax-eager, at 1,000× (485–2,060)" in summary.answer(group)
