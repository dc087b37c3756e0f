"""Advice in words, for whichever medium shows it."""

from collections.abc import Hashable
from dataclasses import dataclass

from gradmark.diagnostics.surfaces import Surface, spelled
from gradmark.diagnostics.units import (
    bytes_text,
    count_text,
    error_text,
    number_text,
    seconds_text,
    share_text,
)
from gradmark.reports.text.labels import counted, estimate_mark
from gradmark.results.record.advice import Advice, Attempt, Consultation
from gradmark.results.record.cell import MEASURED, Cell, Identity
from gradmark.results.record.details import DearLine
from gradmark.results.record.run import AdviceRun, Run

MAX_COST_RATIO = 5
MAX_COMPILE_S = 10
NEAR_THE_LIMIT = 4  # × the function: reverse mode itself does up to so much more arithmetic
# The notes on what is missing
_GAPS = ("no-time-for", "left-out", "function-alone-fails", "partly-read", "unchecked")


@dataclass(frozen=True)
class Item:
    text: str
    figures: str
    how: str
    cell: Identity


@dataclass(frozen=True)
class Line:
    text: str
    about: Hashable  # the same for as long as a search goes on, though the words may change


@dataclass(frozen=True)
class AdviceText:
    title: str
    costs: list[str]  # against the function, and the dearest lines
    findings: list[Line]
    items: list[Item]
    attempts: list[Line]
    closing: list[str]
    works: bool  # the cell as it is today
    has_a_time: bool  # if only a rough one

    @property
    def opening(self) -> list[str]:
        """All that is said of the original, after the title."""
        return [*self.costs, *(each.text for each in self.findings)]

    @property
    def ending(self) -> list[str]:
        """All that follows the items."""
        return [*(each.text for each in self.attempts), *self.closing]


def advice_text(run: Run) -> AdviceText | None:
    """None unless the run is from `advise`, and has something to say."""
    if not (isinstance(run, AdviceRun) and run.consultation):
        return None
    found, today, surface = run.consultation, run.original, run.header.surface
    if found.original is None:
        title = "The budget ended before the problem was loaded"
        closing = _time_lacking(found, None, surface)
        return AdviceText(title, [], [], [], [], closing, works=False, has_a_time=False)
    if today is None:
        return None
    return AdviceText(
        _title(today),
        _costs(found, today),
        [Line(f"Why: {each.text}.", (each.kind, each.line)) for each in found.findings],
        [
            Item(each.text, _figures(each, today), each.how, each.cell or today.identity)
            for each in found.advice
        ],
        [Line(_attempt(each), each.cell or each.text) for each in found.tried],
        [*_conclusion(found, today), *_time_lacking(found, today, surface)],
        works=today.status in MEASURED,
        has_a_time=bool(today.time_s or today.find("only-rough-time")),
    )


def pointer(group: list[Cell]) -> str | None:
    """For `bench run`: why to ask for advice on a group, and on which backend."""
    as_written = [cell for cell in group if cell.mode != "rule" and not cell.translated_from]
    timed = [cell for cell in as_written if cell.status in MEASURED and cell.time_s]
    if not timed:
        return None
    fastest = min(timed, key=lambda cell: cell.time_s or 0.0)
    slowest = max(timed, key=lambda cell: cell.compile_s or 0.0)
    if (ratio := fastest.cost_ratio or 0.0) > MAX_COST_RATIO:
        cell, why = fastest, f"costs {number_text(ratio, 2)}× the function"
    elif (slowest.compile_s or 0.0) > MAX_COMPILE_S:
        cell, why = slowest, f"compiles for {seconds_text(slowest.compile_s, 2)}"
    else:
        return None
    return f"{cell.identity.backend} {why}: `bench advise`, with the same options, says why."


def _title(cell: Cell) -> str:
    it = cell.identity
    name = it.problem if it.variant == it.problem else f"{it.problem} ({it.variant})"
    if rough := cell.find("only-rough-time"):
        seconds = seconds_text(rough.fields["call_s"], 2)
        return f"{name} on {it.backend} takes about {seconds} a call, unchecked"
    if cell.status == "timeout" and cell.find("over-budget"):
        return f"{name} on {it.backend} could not be measured within the budget"
    if cell.status not in MEASURED:
        return f"{name} on {it.backend} has the status {cell.status}: {cell.reason}"
    about = "about " if cell.status == "estimated" else ""
    figures = [about + seconds_text(cell.time_s)]
    if cell.peak_bytes is not None:
        figures.append(about + bytes_text(cell.peak_bytes))
    if cell.compiles:
        figures.append(f"{seconds_text(cell.compile_s, 2)} of compiling")
    if cell.is_unchecked:
        figures.append("unchecked")
    threads = f", {counted(it.threads, 'thread', 'threads')}" if it.device == "cpu" else ""
    return f"{name} on {it.backend}, {it.op} in {it.dtype}{threads}: {', '.join(figures)}"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2g}" if 0.001 <= ratio < 10 else number_text(ratio, 2)


def _figures(advice: Advice, today: Cell) -> str:
    about = estimate_mark(today)
    time, memory = seconds_text(advice.time_s), bytes_text(advice.peak_bytes)
    if advice.time_ratio is not None:
        ends = advice.time_ratio_ci  # which an older record lacks
        interval = f" ({'–'.join(map(_ratio, ends))})" if ends else ""
        time = f"{about}{_ratio(advice.time_ratio)}×{interval} the time"
    if advice.memory_ratio is not None:
        memory = f"{about}{_ratio(advice.memory_ratio)}× the memory"
    figures = [time] if advice.peak_bytes is None else [time, memory]
    if advice.break_even_calls:
        calls = "call" if advice.break_even_calls == 1 else "calls"
        figures.append(f"pays after {count_text(advice.break_even_calls)} {calls}")
    loses_accuracy = "precision" in advice.kinds or advice.keeps_accuracy is False
    if loses_accuracy and advice.rel_error is not None:
        figures.append(f"error {error_text(advice.rel_error)}")
    if advice.check == "partial":
        figures.append("only partly checked")
    return ", ".join(figures)


def _costs(found: Consultation, today: Cell) -> list[str]:
    lines = []
    if found.cost_ratio:
        about = "about " if today.status == "estimated" else ""
        ratio = number_text(found.cost_ratio, 2)
        lines.append(f"The {_noun(today)} costs {about}{ratio}× the function.")
    if found.dearest_for_time:
        by = ", by an estimate" if found.dearest_for_time[0].is_estimate else ""
        lines.append(f"Dearest lines for time{by}: {_shares(found.dearest_for_time)}.")
    if found.dearest_for_memory:
        sizes = (f"{it.line} ({bytes_text(it.amount)})" for it in found.dearest_for_memory)
        lines.append(f"Dearest lines for memory: {', '.join(sizes)}.")
    if today.status in MEASURED:
        worded = zip(today.remarks, today.notes, strict=False)
        lines += [f"Note: {note}." for remark, note in worded if remark.code in _GAPS]
    return lines


def _noun(cell: Cell) -> str:
    return "gradient" if cell.identity.op in ("gradient", "workload") else "derivative"


def _shares(lines: list[DearLine]) -> str:
    return ", ".join(f"{each.line} ({share_text(each.share)})" for each in lines)


def _attempt(attempt: Attempt) -> str:
    if attempt.reason:
        return f"Could not {attempt.text}: {attempt.reason}"
    outcome = f" ({attempt.outcome})" if attempt.outcome else ""
    return f"Tried without gain: {attempt.text}{outcome}."


def _conclusion(found: Consultation, today: Cell) -> list[str]:
    """If there is no advice."""
    if found.advice or not found.has_ended:
        return []
    if today.status not in MEASURED:
        return ["No change helped."] if found.tried else []
    if found.findings:
        return ["No change gained anything."] if found.tried else []
    ratio, is_complete = found.cost_ratio, not (found.untried or found.needed_budget_s)
    if not is_complete:
        return ["No cause and no change was found so far."]
    if ratio and ratio <= NEAR_THE_LIMIT and today.graph and not today.find("partly-read"):
        return [
            f"Nothing found, and it is near its limit: no {_noun(today)} of this function as "
            f"written could be over {number_text(max(ratio, 1.0), 2)}× as fast."
        ]
    return ["No cause and no change was found, which does not show that it is near its limit."]


def _time_lacking(found: Consultation, today: Cell | None, surface: Surface) -> list[str]:
    untried = "; ".join(each.text for each in found.untried)
    if not found.has_ended:
        return [f"Not tried yet: {untried}."] if untried else []
    lines = []
    if untried and today and (today.graph or today.status in MEASURED):  # or they are guesses
        lines.append(f"No time for (raise {spelled('budget', surface)}): {untried}.")
    if found.needed_budget_s:
        enough = spelled(f"budget={found.needed_budget_s:.0f}", surface)
        if today and (today.status != "timeout" or today.find("only-rough-time")):
            lines.append(f"It should all fit in {enough}.")
        else:
            lines.append(f"Nothing shows how long it needs: try {enough}, or smaller inputs.")
    return lines
