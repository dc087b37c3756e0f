"""Renders the contents. Jinja escapes everything but our own plots, style and script."""

import math
import shlex
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from gradmark.diagnostics import units
from gradmark.reports import conditions
from gradmark.reports.html import cards, downloads, sources
from gradmark.reports.html.contents import Contents
from gradmark.reports.html.sections import Section
from gradmark.reports.plots import heat_map, palette
from gradmark.reports.text import (
    advice,
    bisection,
    changes,
    history,
    history_table,
    labels,
    profiles,
    rows,
    summary,
    sweeps,
)
from gradmark.results.record import environments
from gradmark.results.record.cell import SKIPPED
from gradmark.results.record.run import Run
from gradmark.results.statistics.ranking import CLOSE

# Drawing is most of a report's time, so a large one has plots for its main groups alone.
MIN_PLOTS = 32
MAX_PLOTS = 80
CELLS_PER_PLOT = 10
NAMED_FAULTS = 3  # in a card, which counts the others
HEAT_SHADES = 20  # colours for each factor of ten, for the script
_NOT_REPEATABLE = ("--out", "--resume")
_SCRIPTS = ("state.js", "ranking.js", "sorting.js", "view.js", "saving.js", "page.js")
# The templates use these by their names.
_MODULES = (
    advice,
    bisection,
    cards,
    changes,
    conditions,
    downloads,
    environments,
    heat_map,
    history,
    history_table,
    labels,
    palette,
    profiles,
    rows,
    sources,
    summary,
    sweeps,
    units,
)


def render(contents: Contents) -> str:
    shades = range(heat_map.DECADES * HEAT_SHADES + 1)
    settings = {
        "units": units.UNIT_SIZES,
        "close": CLOSE,
        "namedFaults": NAMED_FAULTS,
        "heatShades": HEAT_SHADES,
        "heatColours": [heat_map.colours(10 ** (shade / HEAT_SHADES)) for shade in shades],
    }
    return _template().render(
        contents=contents,
        drawn=_draw(contents),
        settings=settings,
        SKIPPED=SKIPPED,
        style=_assets("report.css"),
        script=_assets(*_SCRIPTS),
    )


def save_plots(contents: Contents, folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    plots = contents.all_plots()
    for heading, plot in plots:
        plot.save(folder, heading)
    return len(plots)


@cache
def _template() -> jinja2.Template:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("gradmark.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    jinja.globals |= {module.__name__.rpartition(".")[2]: module for module in _MODULES}
    jinja.globals.update(command=_command, bar=_bar, when=_when, entries=_entries, zip=zip)
    return jinja.get_template("page.html")


def _draw(contents: Contents) -> dict[str, Markup]:
    limit = min(MAX_PLOTS, MIN_PLOTS + len(contents.cells) // CELLS_PER_PLOT)
    drawn: dict[str, Markup] = {}
    for section in contents.sections_by_importance():
        if len(drawn) + len(section.plots) <= limit:
            drawn |= {plot.name: Markup(plot.inline_svg()) for plot in section.plots}
    return drawn


def _assets(*names: str) -> Markup:
    folder = resources.files("gradmark.reports.html") / "templates"
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


def _when(of: conditions.Cells | conditions.When = (), needs: conditions.Cells = ()) -> Markup:
    when = of if isinstance(of, conditions.When) else conditions.When(of, needs)
    return Markup(when.attributes)


def _entries(section: Section[Any]) -> list[tuple[object, ...]]:
    return [each.trimmed() for each in section.entries]


def _command(run: Run) -> str:
    """As it was typed, less what would stop it from running a second time."""
    words, kept = iter(run.header.command), []
    for word in words:
        if word in _NOT_REPEATABLE:
            next(words, None)
        elif word.partition("=")[0] not in _NOT_REPEATABLE:
            kept.append(word)
    return shlex.join(kept)


def _bar(row: rows.Row, group: Sequence[rows.Row]) -> int:
    """A ranked row's bar, in percent, on a log scale from the fastest to the slowest."""
    slowest = max(each.standing.slowdown for each in group if each.standing)
    assert row.standing
    return round(4 + 96 * math.log(row.standing.slowdown) / math.log(max(slowest, 10)))
