"""What a report holds: which groups of which runs, and the plots that go with them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradmark.reports.plots import heat_map, palette
from gradmark.reports.plots.gates import gate_plots
from gradmark.reports.plots.groups import group_plots
from gradmark.reports.plots.plot import Plot
from gradmark.reports.plots.trends import history_plots, sweep_plots
from gradmark.reports.text.labels import distinguishing, settings_of
from gradmark.results.record.cell import Cell, Identity, groups
from gradmark.results.record.run import Run
from gradmark.results.statistics import history, scaling
from gradmark.results.statistics.ranking import rank

PlotMaker = Callable[[Any, str], list[Plot]]  # from a section's subject and anchor


@dataclass
class Section:
    """A group, a sweep, a gate or a history, with its plots."""

    subject: Any
    anchor: str
    plots: list[Plot]
    run: Run | None = None
    label: str = ""  # what tells it from the problem's other groups


@dataclass
class Chapter:
    """One problem."""

    name: str
    anchor: str
    description: dict[str, Any] = field(default_factory=dict)
    groups: list[Section] = field(default_factory=list)
    sweeps: list[Section] = field(default_factory=list)

    @property
    def main_group(self) -> Section:
        """The longest job that has a ranking, since that is where the choice matters most."""

        def weight(section: Section) -> tuple[bool, bool, float]:
            places = rank(section.subject)
            is_derivative = section.subject[0].identity.op != "value"
            return bool(places), is_derivative, places[0].seconds if places else 0.0

        return max(self.groups, key=weight)


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = history.in_order(runs)
        self._anchors = Counter[str]()
        self.gates = []
        for run in reversed(self.runs):
            if findings := run.comparison_set:
                self.gates.append(self._section("gate", findings, gate_plots, run=run))
        self.bisections = [
            Section(run.bisection, self._anchor("bisection"), [], run)
            for run in reversed(self.runs)
            if run.bisection
        ]
        self.chapters = self._chapters()
        self.histories = [
            self._section("history", each, history_plots, each.lines[0].cell)
            for each in (history.histories(self.runs) if len(runs) > 1 else [])
        ]
        self.cells = [cell for run in self.runs for cell in run.cells]
        self.several_places = len(runs) > 1 or runs[0].has_several_hosts
        self.backends = palette.in_order({cell.identity.backend for cell in self.cells})
        self.heat_rows = [
            (chapter, section, heat_map.squares(section.subject))
            for chapter in self.chapters
            for section in chapter.groups
        ]
        self.heat_backends = palette.in_order({name for *_, row in self.heat_rows for name in row})

    def sections_by_importance(self) -> list[Section]:
        """The order in which plots get a place on the page."""
        main_groups = [chapter.main_group for chapter in self.chapters]
        sweeps = [section for chapter in self.chapters for section in chapter.sweeps]
        first = [*self.gates[:1], *main_groups, *sweeps[:4], *self.histories[:4]]
        all_groups = [section for chapter in self.chapters for section in chapter.groups]
        rest = [*self.gates, *self.histories, *sweeps, *all_groups]
        return list({id(section): section for section in (*first, *rest)}.values())

    def all_plots(self) -> list[Plot]:
        rows = [
            (f"{chapter.name} {section.label}", row) for chapter, section, row in self.heat_rows
        ]
        overview = [heat_map.heat_plot(rows, self.heat_backends)] if rows else []
        return overview + [plot for each in self.sections_by_importance() for plot in each.plots]

    def _chapters(self) -> list[Chapter]:
        chapters: dict[str, Chapter] = {}
        for run, current in reversed(list(self._current_groups())):
            described = {problem.get("name"): problem for problem in run.problems}
            for group in current:
                name = group[0].identity.problem
                if name not in chapters:
                    chapters[name] = Chapter(name, self._anchor("problem", group[0]))
                chapters[name].description = described.get(name, {})
                chapters[name].groups.append(
                    self._section("group", group, group_plots, group[0], run)
                )
            for sweep in scaling.sweeps([cell for group in current for cell in group]):
                cell = sweep.curves[0].cell
                section = self._section("sweep", sweep, sweep_plots, cell, run)
                chapters[cell.identity.problem].sweeps.append(section)
        for chapter in chapters.values():
            _label(chapter.groups)
        return list(chapters.values())

    def _current_groups(self) -> Iterator[tuple[Run, list[list[Cell]]]]:
        """Latest first, less the groups that a later run on the same machine has measured again.

        Cells that were not timed together are never ranked: two runs' cells, or a gate's.
        """
        seen: set[tuple[str, str, Identity]] = set()
        for run in reversed(self.runs):
            if not run.comparison_set:
                keys = {id(c): (run.machine_of(c), run.kind, c.identity) for c in run.cells}
                yield run, [g for g in groups(run.cells) if any(keys[id(c)] not in seen for c in g)]
                seen |= set(keys.values())

    def _section(
        self,
        kind: str,
        subject: Any,
        plots: PlotMaker,
        cell: Cell | None = None,
        run: Run | None = None,
    ) -> Section:
        anchor = self._anchor(kind, cell)
        return Section(subject, anchor, plots(subject, anchor), run)

    def _anchor(self, kind: str, cell: Cell | None = None) -> str:
        """Unique, and safe as an id and as a file's name."""
        slug = re.sub(r"[^a-z0-9]+", "-", cell.identity.problem.lower())[:40] if cell else ""
        stem = f"{slug}-{kind}".strip("-")
        self._anchors[stem] += 1
        return f"{stem}-{self._anchors[stem]}"


def _label(sections: Sequence[Section]) -> None:
    cells: list[Cell] = [section.subject[0] for section in sections]
    labels = distinguishing(
        [{**c.defining_params, **settings_of(c.identity), "host": c.host} for c in cells]
    )
    counts = Counter(labels)
    for section, label in zip(sections, labels, strict=True):
        assert section.run
        section.label = label if counts[label] == 1 else f"{label} {section.run.path.name}".strip()
