"""The words for a history."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from gradmark.diagnostics import units
from gradmark.reports.text.headings import full_heading
from gradmark.reports.text.labels import (
    METRIC_NAMES,
    STATE_WORDS,
    cell_name,
    counted,
)
from gradmark.reports.text.remedies import remedies
from gradmark.results.history.histories import (
    MIN_RUNS,
    CellHistory,
    Handover,
    History,
    Spell,
)
from gradmark.results.history.shifts import Doubt, Shift
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell
from gradmark.results.record.comparison import METRICS, Metric

MAX_VERSIONS = 3
_CHANGES: dict[Metric, tuple[str, str]] = {
    "time": ("take", "as long"),
    "memory": ("need", "the memory"),
    "compile": ("compile", "as long"),
}
_DOUBTS: dict[Doubt, str] = {
    "noise": "but noise hides the answer",
    "last run": "but that is its last run, and no later one confirms it",
    "one run": "but the runs on both sides do not: that run was odd, or the change was undone",
    "estimate": "but that rests on an estimate",
    "meter": "but the two runs were not metered exactly alike",
}


class Concern(IntEnum):
    """The worst first."""

    FAILS = 0
    WORSE = 1
    PAST = 2  # it was worse, and no longer is
    BETTER = 3
    UNKNOWN = 4  # nothing is seen, but something could be hidden


@dataclass(frozen=True)
class HistoryFinding:
    label: str  # change, doubtful, unknown, or a state
    text: str
    cell: Cell
    concern: Concern
    size: float = 0.0  # of a change, as a logarithm
    remedies: Sequence[tuple[str, str]] = ()  # some words, and the command that they lead to

    @property
    def is_certain(self) -> bool:
        return self.label not in ("doubtful", "unknown")

    @property
    def order(self) -> tuple[Concern, float]:
        return self.concern, -self.size


def findings(history: History) -> list[HistoryFinding]:
    """The worst first. There are none only if the runs show that nothing changed."""
    found: list[HistoryFinding] = []
    for line in history.lines:
        found += [_shift(line, shift, history) for shift in line.shifts]
        found += [*_changes_of_state(line, history), *_unknowns(line, history)]
    return sorted(found, key=lambda finding: finding.order)


def steady_text(histories: Sequence[History]) -> str:
    """For histories without findings: what they show to be steady, and how finely."""
    lines = [line for history in histories for line in history.lines]
    names = [METRIC_NAMES[metric] for metric in METRICS if all(_covers(it, metric) for it in lines)]
    listed = " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    blur = math.ceil(100 * (max(line.blur for line in lines) - 1))
    hidden = f"Noise could hide a lasting one of about {blur}% in time."
    return f"no change in {listed} stands out. {hidden}"


def handover_text(handover: Handover) -> str:
    return (
        f"No one machine measured {full_heading(handover.cell)} at both {handover.before.label} "
        f"and {handover.after.label}, so a change between them would not show. "
        "If the machines are alike, set GRADMARK_HOST to one name for all of them."
    )


def name(line: CellHistory, history: History) -> str:
    return cell_name(line.cell, [each.cell for each in history.lines], mark_patches=False)


def _covers(line: CellHistory, metric: Metric) -> bool:
    return line.figures(metric).keys() == line.figures("time").keys()


def _shift(line: CellHistory, shift: Shift, history: History) -> HistoryFinding:
    verb, what = _CHANGES[shift.metric]
    change = f"{units.times_text(shift.ratio)} {what} {_when_text(shift, history)}"
    is_alone = sum(each.metric == shift.metric for each in line.shifts) == 1
    if not is_alone:  # each ratio is to the level just before it
        figure = units.bytes_text if shift.metric == "memory" else units.seconds_text
        change += f" ({figure(shift.before)} → {figure(shift.after)})"
    before = max(at for at in line.figures(shift.metric) if at < shift.earliest)
    cause = _cause_text(line, before, shift.latest)
    concern = Concern.BETTER
    if shift.ratio > 1:
        concern = Concern.PAST if shift.is_undone else Concern.WORSE
    size = abs(math.log(shift.ratio))
    if shift.doubt is None:
        text = f"{name(line, history)} {verb}s {change}.{cause}"
        return HistoryFinding("change", text, line.cell, concern, size)
    busy = "" if shift.metric == "memory" else _busy_text(line)
    text = f"{name(line, history)} may {verb} {change}, {_DOUBTS[shift.doubt]}{busy}.{cause}"
    ends = (min(line.cells), max(line.cells)) if is_alone else (before, shift.latest)
    commands = [] if shift.is_undone else remedies(line, *ends, before)
    return HistoryFinding("doubtful", text, line.cell, concern, size, commands)


def _when_text(shift: Shift, history: History) -> str:
    earliest, latest = (history.runs[at].label for at in (shift.earliest, shift.latest))
    if shift.doubt in ("one run", "last run") and shift.has_one_position:
        return f"at {latest}"
    if not shift.has_one_position:
        end = "" if shift.until is None else f", until {history.runs[shift.until].label}"
        return f"after a change somewhere from {earliest} to {latest}{end}"
    if shift.until is None:
        return f"from {latest} on"
    return f"from {latest} until {history.runs[shift.until].label}"


def _cause_text(line: CellHistory, before: int, after: int) -> str:
    """What speaks against blaming a commit for a difference between those two runs."""
    old, new = line.runs[before], line.runs[after]
    text = ""
    if old.header.git and old.label == new.label and not old.header.git.dirty:
        text = " The run before was of the same commit, so the cause lies elsewhere."
    was, now = (
        line.runs[at].environment_of(line.cells[at]).get("versions") or {} for at in (before, after)
    )
    updates = [f"{it} {was[it]} → {now[it]}" for it in was if it in now and was[it] != now[it]]
    if len(updates) > MAX_VERSIONS:
        updates[MAX_VERSIONS:] = [f"and {len(updates) - MAX_VERSIONS} more"]
    return f"{text} Libraries changed too: {', '.join(updates)}." if updates else text


def _changes_of_state(line: CellHistory, history: History) -> Iterator[HistoryFinding]:
    spells = line.spells
    for number, spell in enumerate(spells):
        is_last = spell is spells[-1]
        if len(spells) == 1 or (spell.state == "ok" and (number == 0 or not is_last)):
            continue
        first = history.runs[spell.first].label
        span = f"from {first} on"
        if not is_last:
            span = f"from {first} until {history.runs[spells[number + 1].first].label}"
        text = (
            f"{name(line, history)} {STATE_WORDS[spell.state]} {span}{_reason_text(line, spell)}."
        )
        if number:
            text += _cause_text(line, spells[number - 1].last, spell.first)
        label = "change" if spell.state == "ok" else spell.state
        yield HistoryFinding(label, text, line.cell, _concern(spell, is_last))


def _concern(spell: Spell, is_last: bool) -> Concern:
    if spell.state == "ok":
        return Concern.BETTER
    if not is_last:
        return Concern.PAST
    return Concern.WORSE if spell.state in ("unchecked", "unavailable") else Concern.FAILS


def _reason_text(line: CellHistory, spell: Spell) -> str:
    reason = line.cells[spell.first].reason
    return f": {reason.rstrip('.')}" if reason and spell.state != "estimated" else ""


def _unknowns(line: CellHistory, history: History) -> Iterator[HistoryFinding]:
    named, timed = name(line, history), len(line.figures("time"))
    texts = []
    if ratio := line.hidden_change:
        text = (
            f"The times of {named} are too noisy to show a change of under "
            f"{units.number_text(ratio, 2)}×{_busy_text(line)}."
        )
        commands = remedies(line, min(line.cells), max(line.cells), min(line.cells))
        yield HistoryFinding(
            "doubtful", text, line.cell, Concern.UNKNOWN, math.log(ratio), commands
        )
    if len(line.spells) == 1 and line.cell.status not in MEASURED:
        texts.append(f"{named} {STATE_WORDS[line.cell.status]} in every run that has it.")
    elif len(line.spells) == 1 and timed < MIN_RUNS and not line.shifts:
        runs = counted(timed, "run", "runs")
        texts.append(f"{named} has a time in {runs}, too few to show that it is steady.")
    last = history.runs[max(line.cells)]
    if last.label != history.latest.label and line.cell.status not in SKIPPED:
        texts.append(f"{named} was not measured after {last.label}.")
    yield from (HistoryFinding("unknown", text, line.cell, Concern.UNKNOWN) for text in texts)


def _busy_text(line: CellHistory) -> str:
    busy = sum(cell.was_busy for cell in line.cells.values())
    return f": the machine was busy in {busy} of {len(line.cells)} runs" if busy else ""
