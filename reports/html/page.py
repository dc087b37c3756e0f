"""Renders the contents. Jinja escapes everything but our own plots, style and script."""

import base64
import math
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from gradmark.reports.html.contents import Contents
from gradmark.reports.plots import heat_map, palette
from gradmark.reports.text import bisection, changes, labels, rows, summary, sweeps, units
from gradmark.reports.text.headings import full_heading
from gradmark.results import exports
from gradmark.results.record import environments
from gradmark.results.record.cell import FINDINGS, Cell
from gradmark.results.record.run import Run
from gradmark.results.statistics.workloads import running_seconds

# Drawing is most of a report's time and size, so a large one has plots for its main groups alone.
MIN_PLOTS = 32
MAX_PLOTS = 180
CELLS_PER_PLOT = 10
_NOT_REPEATABLE = ("--out", "--resume")


def render(contents: Contents) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("gradmark.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals.update(
        changes=changes, heat_map=heat_map, labels=labels, palette=palette, rows=rows,
        summary=summary, sweeps=sweeps, units=units, facts=environments.facts, command=_command,
        bar=_bar, full_heading=full_heading, sort_keys=_sort_keys, FINDINGS=FINDINGS, zip=zip,
        bisection=bisection,
    )  # fmt: skip
    csv = exports.as_csv(contents.runs)
    return jinja.get_template("page.html").render(
        contents=contents,
        drawn=_draw(contents),
        cell_anchors={id(cell): f"cell-{at}" for at, cell in enumerate(contents.cells)},
        id=id,
        csv=base64.b64encode(csv.encode("utf-8-sig", "backslashreplace")).decode(),
        style=_asset("report.css"),
        script=_asset("report.js"),
    )


def save_plots(contents: Contents, folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    plots = contents.all_plots()
    for plot in plots:
        plot.save(folder)
    return len(plots)


def _draw(contents: Contents) -> dict[str, Markup]:
    limit = min(MAX_PLOTS, MIN_PLOTS + len(contents.cells) // CELLS_PER_PLOT)
    drawn: dict[str, Markup] = {}
    for section in contents.sections_by_importance():
        if len(drawn) + len(section.plots) <= limit:
            drawn |= {plot.name: Markup(plot.inline_svg()) for plot in section.plots}
    return drawn


def _asset(name: str) -> Markup:
    return Markup(
        (resources.files("gradmark.reports.html") / "templates" / name).read_text("utf-8")
    )


def _command(run: Run) -> str:
    """As it was typed, less what would stop it from running a second time."""
    words, kept = iter(run.header.get("command") or []), []
    for word in map(str, words):
        if word in _NOT_REPEATABLE:
            next(words, None)
        elif word.partition("=")[0] not in _NOT_REPEATABLE:
            kept.append(word)
    return shlex.join(kept)


def _bar(row: rows.Row, group: Sequence[rows.Row]) -> int:
    """A ranked row's bar, in percent, on a log scale from the fastest to the slowest."""
    slowest = max(each.place.slowdown for each in group if each.place)
    assert row.place
    return round(4 + 96 * math.log(row.place.slowdown) / math.log(max(slowest, 10)))


def _sort_keys(cell: Cell, timed: bool) -> dict[str, float | None]:
    """By heading. An estimate has none for its time, so that no order puts it first."""
    if not timed:
        return {
            "value": cell.value,
            "derivative norm": cell.derivative_norm,
            "error": cell.rel_error,
        }
    figures = {
        **dict.fromkeys(["#", "time", "total", "× best"], cell.time_s),
        "÷ func": cell.cost_ratio,
        "memory": cell.peak_bytes,
        **dict.fromkeys(["compile", "compiling"], cell.compile_s),
        "running": running_seconds(cell),
        "compiles": cell.compiles,
        "roof": cell.roofline_share,
        "error": cell.rel_error,
    }
    return figures if cell.status == "ok" else dict.fromkeys(figures)
