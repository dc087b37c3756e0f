"""No card, sentence or plot claims more than its record shows."""

import io

import numpy as np
import pytest
from pages import opened, timed, write_run
from rich.console import Console
from support import make_cell

from gradmark.reports.plots.groups import group_plots
from gradmark.reports.plots.heat_map import MAX_ROWS, heat_plots, squares
from gradmark.reports.text import rows, summary, sweeps, terminal
from gradmark.results.record.comparison import Change, Comparison
from gradmark.results.record.details import Artifact
from gradmark.results.record.header import Header
from gradmark.results.record.json_forms import comparison_json
from gradmark.results.record.run import Run
from gradmark.results.statistics import scaling


def cards(browser, project, paths):
    """Each as its colour and its text."""
    project.bench(f"report {paths}")
    with opened(browser, project) as page:
        found = page.locator(".answer").all()
        colours = (
            {*each.get_attribute("class").split()} & {"pass", "fail", "inconclusive"}
            for each in found
        )
        return [
            ("".join(colour), each.inner_text())
            for colour, each in zip(colours, found, strict=True)
        ]


def write_gate(project, day, verdict):
    ratio = 2.0 if verdict == "regressed" else 1.0
    time = Change(verdict, ratio, [ratio - 0.02, ratio + 0.02], 1.05)
    line = {"kind": "comparison"} | comparison_json(
        Comparison(make_cell().identity, verdict, time=time)
    )
    gate = {"base": "main", "head": "here", "differences": [], "strict": False, "comparisons": 1}
    write_run(project, f"{day}.jsonl", [], line, gate=gate, time=f"2026-01-0{day}")


def write_history(project, folder, cells):
    for number, cell in enumerate(cells):
        git = {"commit": f"{number}" * 40, "time": f"2026-01-0{number + 1}T00:00:00Z"}
        write_run(project, f"{folder}/{number}.jsonl", [cell], git=git)


def test_no_gate_is_green_beside_one_that_failed(browser, project):
    for day, verdict in enumerate(["unchanged", "regressed", "unchanged"], start=1):
        write_gate(project, day, verdict)
    (colour, text), others = cards(browser, project, "1.jsonl 2.jsonl 3.jsonl")
    assert colour == "fail" and "2.jsonl" in text and "Fail: 1 regressed" in text
    assert others == ("", "2 other gates passed.")
    assert cards(browser, project, "1.jsonl 3.jsonl")[0][0] == "pass"


def test_a_history_is_green_only_if_its_runs_show_no_change(browser, project):
    def ok(host="a"):
        return timed("jax-reverse", 1e-3, host=host, peak_bytes=0)

    out_of_memory = make_cell(status="oom", reason="it needed 9 GiB", host="a", environment="e")
    for folder, cells, colour, text in [
        ("steady", [ok()] * 4, "pass", "no change in time, memory or compile time"),
        ("short", [ok()] * 2, "inconclusive", "too few to show"),
        ("hosts", [*map(ok, "abc")], "inconclusive", "set GRADMARK_HOST"),
        ("fails", [ok(), out_of_memory], "fail", "runs out of memory from 1111111 on: it needed"),
    ]:
        write_history(project, folder, cells)
        first = cards(browser, project, folder)[0]
        assert first[0] == colour and text in first[1]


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


def curve_plot(losses):
    cell = timed("jax-reverse", 1.0, op="workload", arrays={"losses": Artifact.of(losses)})
    [plot] = (each for each in group_plots([cell], "job") if each.name == "job-output-1")
    return plot


def test_a_long_curve_keeps_its_spikes_and_dips():
    rng = np.random.default_rng(0)
    for count in (501, 2000, 100_003):
        for spike, dip in [(0, count - 1), *(rng.choice(count, 2, replace=False) for _ in "abc")]:
            losses = rng.uniform(1, 2, count)
            losses[[spike, dip]] = 900, -5
            points = curve_plot(losses).draw().lines[0].get_xydata().tolist()
            assert [spike + 1, 900] in points and [dip + 1, -5] in points and len(points) < 800


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.7e308])
@pytest.mark.parametrize("steps", [slice(1233, 1234), slice(1233, None), slice(0, None)])
def test_a_value_that_cannot_be_drawn_is_marked(value, steps):
    losses = np.linspace(2, 1, 5000)
    losses[steps] = value
    plot = curve_plot(losses)
    assert f"The first is at step {steps.start + 1:,}" in plot.caption
    [marks] = (line for line in plot.draw().lines if line.get_marker() == "^")
    assert marks.get_xdata()[0] == steps.start + 1
    assert ">jax-reverse<" in plot.inline_svg()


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


def test_the_leanest_cell_is_in_a_crowded_plot_of_time_against_memory():
    group = [timed(f"b{at}-reverse", 1e-3 * (at + 1)) for at in range(20)]
    group[-1].peak_bytes = 8
    [plot] = (each for each in group_plots(group, "p") if each.name == "p-trade-off")
    assert "b19-reverse" in [text.get_text() for text in plot.draw().texts]


def test_the_saved_heat_map_has_every_row_and_its_failures():
    row = squares([timed("jax-reverse", 1e-3), make_cell(status="wrong", variant="g")])
    _, last = heat_plots([("p", row)] * (MAX_ROWS + 1), ["jax-reverse"])
    assert [text.get_text() for text in last.draw().texts] == ["1.00×\nwrong"]
