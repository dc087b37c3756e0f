"""What a report holds: which sections of which runs, and the plots that go with them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from gradmark.reports.html import sections
from gradmark.reports.html.sections import Group, S, Section
from gradmark.reports.html.sources import Listing, Sources
from gradmark.reports.plots import heat_map, palette
from gradmark.reports.plots.gates import gate_plots
from gradmark.reports.plots.groups import group_plots
from gradmark.reports.plots.plot import Plot
from gradmark.reports.plots.trends import history_plots, sweep_plots
from gradmark.reports.text.labels import distinguishing, settings_of
from gradmark.results.history.histories import handovers, histories, in_order
from gradmark.results.record.bisection import Bisection
from gradmark.results.record.cell import FAULTY, MEASURED, SKIPPED, Cell, Identity, groups
from gradmark.results.record.comparison import ComparisonSet
from gradmark.results.record.run import AdviceRun, BisectionRun, GateRun, Run
from gradmark.results.statistics import scaling

_WORST_OUTCOME_FIRST = ("fail", "inconclusive", "pass")
MAX_CARD_GROUPS = 24


@dataclass(frozen=True)
class Card:
    """It speaks of the first of its groups that is shown, and of the faults in all of them."""

    groups: list[Section[Group]]
    faults: list[tuple[Section[Group], Cell]]

    @classmethod
    def of(cls, groups: Sequence[Section[Group]]) -> Self:
        faults = [(it, cell) for it in groups for cell in it.subject if _has_failed(cell)]
        faults.sort(key=lambda fault: fault[1].status not in FAULTY)
        return cls(sorted(groups, key=_weight, reverse=True)[:MAX_CARD_GROUPS], faults)

    @property
    def style(self) -> str:
        if any(cell.status in FAULTY for _, cell in self.faults):
            return "fail"
        return "inconclusive" if self.faults else ""


@dataclass
class Chapter:
    """One problem."""

    name: str
    anchor: str
    run: Run  # the latest that has it
    groups: list[Section[Group]] = field(default_factory=list)
    sweeps: list[Section[scaling.Sweep]] = field(default_factory=list)

    @property
    def summary(self) -> str | None:
        return self.run.description_of(self.name).get("summary")

    @property
    def main_group(self) -> Section[Group]:
        return max(self.groups, key=_weight)

    @property
    def cards(self) -> list[Card]:
        """One for its times, and one for its profiles. Advice has a card of its own."""
        groups = [each for each in self.groups if not _is_advice(each.run)]
        timed = [each for each in groups if not each.is_profile]
        profiles = [each for each in groups if each.is_profile]
        return [Card.of(alike) for alike in (timed, profiles) if alike]


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = in_order(runs)
        self._anchors = Counter[str]()
        self.gates: list[Section[ComparisonSet]] = []
        self.bisections: list[Section[Bisection]] = []
        self.advice: list[Section[Identity]] = []
        for run in reversed(self.runs):
            if isinstance(run, GateRun):
                self.gates.append(
                    self._placed(sections.of_gate(run.comparison_set, run), gate_plots)
                )
            elif isinstance(run, BisectionRun):
                self.bisections.append(self._placed(sections.of_bisection(run.bisection, run)))
            elif isinstance(run, AdviceRun) and run.original:
                self.advice.append(self._placed(sections.of_advice(run, run.original.identity)))
        self.gates.sort(key=lambda gate: _WORST_OUTCOME_FIRST.index(gate.subject.verdict))
        self.chapters = self._chapters()
        self.handovers = handovers(self.runs) if len(runs) > 1 else []
        self.histories = [
            self._placed(sections.of_history(each), history_plots, each.lines[0].cell)
            for each in (histories(self.runs) if len(runs) > 1 else [])
        ]
        self.groups = [section for chapter in self.chapters for section in chapter.groups]
        self.sweeps = [section for chapter in self.chapters for section in chapter.sweeps]
        self.sections: list[Section[Any]] = [*self.gates, *self.bisections, *self.advice]
        self.sections += [*self.histories, *self.groups, *self.sweeps]
        self._sources = {id(run): Sources(run, f"line-{at}") for at, run in enumerate(self.runs)}

        self.cells = [cell for run in self.runs for cell in run.cells]
        self.has_several_origins = len(runs) > 1 or runs[0].has_several_hosts
        self.backends = palette.in_order({it.backend for s in self.sections for it in s.entries})
        self.heat_rows = [
            (chapter, section, heat_map.squares(section.subject))
            for chapter in self.chapters
            for section in chapter.groups
            if not section.is_profile and not _is_advice(section.run)
        ]
        self.heat_backends = palette.in_order({name for *_, row in self.heat_rows for name in row})

    def sources(self, run: Run) -> Sources:
        return self._sources[id(run)]

    @property
    def runs_shown(self) -> list[Run]:
        """Those that have a section of their own, and not only a place in a history."""
        return list({id(each.run): each.run for each in self.sections if each.run}.values())

    def listings_left(self, run: Run) -> list[Listing]:
        """The code that the run's results may link to, and that no chapter lists."""
        sources, listed = self.sources(run), {it.name for it in self.chapters if it.run is run}
        others = [each for name, each in sources.by_problem.items() if name not in listed]
        return [*(listing for each in others for listing in each), *sources.excerpts]

    def sections_by_importance(self) -> list[Section[Any]]:
        """The order in which plots get a place on the page."""
        main_groups = [chapter.main_group for chapter in self.chapters]
        ordered: list[Section[Any]] = [*self.gates[:1], *main_groups]
        ordered += [*self.sweeps[:4], *self.histories[:4]]
        ordered += [*self.gates, *self.histories, *self.sweeps, *self.groups]
        return list({section.anchor: section for section in ordered}.values())

    def all_plots(self) -> list[tuple[str, Plot]]:
        """Each with its section's title."""
        rows = [
            (f"{chapter.name} {section.label}", row) for chapter, section, row in self.heat_rows
        ]
        overview = [("", plot) for plot in heat_map.heat_plots(rows, self.heat_backends)]
        return overview + [(each.title, plot) for each in self.sections for plot in each.plots]

    def _chapters(self) -> list[Chapter]:
        chapters: dict[str, Chapter] = {}
        for run, current in reversed(list(self._current_groups())):
            for group in current:
                name, section = group[0].identity.problem, sections.of_group(group, run)
                if name not in chapters:
                    chapters[name] = Chapter(name, self._anchor("problem", group[0]), run)
                chapters[name].run = run
                chapters[name].groups.append(self._placed(section, group_plots, group[0]))
            for sweep in scaling.sweeps([cell for group in current for cell in group]):
                cell = sweep.curves[0].cell
                placed = self._placed(sections.of_sweep(sweep, run), sweep_plots, cell)
                chapters[cell.identity.problem].sweeps.append(placed)
        for chapter in chapters.values():
            _label(chapter.groups)
        return list(chapters.values())

    def _current_groups(self) -> Iterator[tuple[Run, list[list[Cell]]]]:
        """Latest first, less the groups that a later run on the same machine has measured again.

        Cells that were not timed together are never ranked: two runs' cells, or a gate's.
        """
        seen: set[tuple[str, str, Identity]] = set()
        for run in reversed(self.runs):
            if not isinstance(run, GateRun):
                keys = {id(c): (run.machine_of(c), run.kind, c.identity) for c in run.cells}
                yield run, [g for g in groups(run.cells) if any(keys[id(c)] not in seen for c in g)]
                seen |= set(keys.values())

    def _placed(
        self,
        section: Section[S],
        plots: Callable[[S, str], list[Plot]] | None = None,
        cell: Cell | None = None,
    ) -> Section[S]:
        """With an anchor, which names the problem of any `cell`, and with its plots."""
        section.anchor = self._anchor(section.kind, cell)
        if plots:
            section.plots = plots(section.subject, section.anchor)
        return section

    def _anchor(self, kind: str, cell: Cell | None = None) -> str:
        """Unique, and safe as an id and as a file's name."""
        slug = re.sub(r"[^a-z0-9]+", "-", cell.identity.problem.lower())[:40] if cell else ""
        stem = f"{slug}-{kind}".strip("-")
        self._anchors[stem] += 1
        return f"{stem}-{self._anchors[stem]}"


def _is_advice(run: Run | None) -> bool:
    """One that was stopped has only its cells to show."""
    return isinstance(run, AdviceRun) and run.original is not None


def _has_failed(cell: Cell) -> bool:
    return cell.status not in (*MEASURED, *SKIPPED)


def _weight(group: Section[Group]) -> tuple[bool, bool, float]:
    """The longest job that has a ranking is first, since there the choice matters most."""
    first, is_derivative = group.entries[0], group.subject[0].identity.op != "value"
    is_ranked = first.interval is not None and not first.has_too_few_samples
    return is_ranked, is_derivative, first.seconds or 0.0


def _label(sections: Sequence[Section[Group]]) -> None:
    cells: list[Cell] = [section.subject[0] for section in sections]
    labels = distinguishing(
        [{**c.defining_params, **settings_of(c.identity), "host": c.host} for c in cells]
    )
    counts = Counter(labels)
    for section, label in zip(sections, labels, strict=True):
        assert section.run
        section.label = label if counts[label] == 1 else f"{label} {section.run.path.name}".strip()
