"""The heat map as a picture. On the page it is a table, so that its squares can be links."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gradmark.reports.plots import canvas
from gradmark.reports.plots.heat import Square
from gradmark.reports.plots.plot import Plot

COLUMN = 0.8
MAX_ROWS = 60
HeatRow = tuple[str, dict[str, Square]]


def heat_plot(rows: Sequence[HeatRow], backends: Sequence[str]) -> Plot:
    caption = "Time ÷ the fastest of each row, coloured on a log scale. ~ marks an estimate."
    return Plot("heat-map", caption, partial(_heat_map, rows[:MAX_ROWS], backends))


def _heat_map(rows: Sequence[HeatRow], backends: Sequence[str]) -> Figure:
    labels = [canvas.shortened(label, 60) for label, _ in rows]
    left = canvas.room_for(labels)
    ax = canvas.axes(0.3 * len(rows), left, 0.1, width=left + 0.1 + COLUMN * len(backends))
    for y, (_, squares) in enumerate(rows):
        for x, backend in enumerate(backends):
            if square := squares.get(backend):
                fill, ink = square.colours or ("#ffffff", canvas.MUTED)
                ax.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, fc=fill, ec=canvas.GRID))
                text = square.text or square.cell.status
                ax.text(x, y, text, color=ink, ha="center", va="center", fontsize=8)
    ax.set(xlim=(-0.5, len(backends) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    ax.set_xticks(
        range(len(backends)), [canvas.shortened(b).replace("-", "\n", 1) for b in backends]
    )
    ax.set_yticks(range(len(rows)), labels)
    return canvas.figure_of(ax)
