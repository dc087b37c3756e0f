"""No plot hides what its record shows."""

from pathlib import Path

import numpy as np
import pytest
from made_up import sampled, timed
from support import make_cell

from gradmark.reports.plots.groups import group_plots
from gradmark.reports.plots.heat_map import MAX_ROWS, heat_plots, squares
from gradmark.reports.plots.trends import history_plots
from gradmark.results.history.histories import histories
from gradmark.results.record.details import Artifact
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run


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


def test_the_leanest_cell_is_in_a_crowded_plot_of_time_against_memory():
    group = [timed(f"b{at}-reverse", 1e-3 * (at + 1)) for at in range(20)]
    group[-1].peak_bytes = 8
    [plot] = (each for each in group_plots(group, "p") if each.name == "p-trade-off")
    assert "b19-reverse" in [text.get_text() for text in plot.draw().texts]


def test_the_saved_heat_map_has_every_row_and_its_failures():
    row = squares([timed("jax-reverse", 1e-3), make_cell(status="wrong", variant="g")])
    _, last = heat_plots([("p", row)] * (MAX_ROWS + 1), ["jax-reverse"])
    assert [text.get_text() for text in last.draw().texts] == ["1.00×\nwrong"]


def test_a_hopeless_cell_with_few_samples_has_its_line_and_its_ring():
    group = [timed("jax-reverse", 1e-3, compile_s=2.0, compiles=1), sampled("jax-eager", 1.5)]
    [plot] = (each for each in group_plots(group, "p") if each.name == "p-total")
    texts = [text.get_text() for text in plot.draw().texts]
    assert "jax-eager" in texts and "○ 2 calls: jax-reverse overtakes jax-eager" in texts


def test_a_history_is_drawn_through_a_figure_of_zero_and_a_failure():
    cells = [timed("jax-reverse", 1e-3, peak_bytes=size) for size in (0, 4096)]
    cells.append(make_cell(status="oom", environment="e"))
    [found] = histories([Run(Path(), Header(), cells=[cell]) for cell in cells])
    time, memory = history_plots(found, "p")
    for plot in (time, memory):
        assert "A triangle on the top edge" in plot.caption
        assert ">jax-reverse<" in plot.inline_svg()
