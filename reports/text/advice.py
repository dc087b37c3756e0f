"""Advice in words, for whichever medium shows it."""

from dataclasses import dataclass

from gradmark.diagnostics.surfaces import spelled
from gradmark.diagnostics.units import (
    bytes_text,
    count_text,
    error_text,
    number_text,
    seconds_text,
)
from gradmark.reports.text.labels import estimate_mark
from gradmark.results.record.advice import Advice, Attempt
from gradmark.results.record.cell import MEASURED, Cell, Identity
from gradmark.results.record.run import AdviceRun, Run

MAX_COST_RATIO = 5
MAX_COMPILE_S = 10


@dataclass(frozen=True)
class Item:
    text: str
    figures: str
    how: str
    cell: Identity


@dataclass(frozen=True)
class AdviceText:
    title: str
    findings: list[str]
    items: list[Item]
    closing: list[str]
    works: bool  # the cell as it is today


def advice_text(run: Run) -> AdviceText | None:
    """None unless the run is from `advise`, and has ended."""
    if not isinstance(run, AdviceRun):
        return None
    found, today = run.consultation, run.original
    if not (found and today):
        return None
    works, closing = today.status in MEASURED, []
    is_partial = found.untried or any(each.reason for each in found.tried)
    end = ", but not every change could be tried." if is_partial else "."
    if works and not (found.findings or found.advice):
        closing.append(f"Nothing found{end}")
    elif not found.advice and found.tried:
        closing.append(f"No change gained anything{end}" if works else "No change fits.")
    lists = {
        "Tried without gain": [each for each in found.tried if not each.reason],
        f"No time for (raise {spelled('budget', run.header.surface)})": found.untried,
    }
    closing += [f"{title}: {_listed(attempts)}." for title, attempts in lists.items() if attempts]
    closing += [f"Could not {each.text}: {each.reason}" for each in found.tried if each.reason]
    items = [
        Item(each.text, _figures(each, today), each.how, each.cell or today.identity)
        for each in found.advice
    ]
    findings = [f"Why: {each.text}." for each in found.findings]
    return AdviceText(_title(today), findings, items, closing, works)


def pointer(group: list[Cell]) -> str | None:
    """For `bench run`: why to ask for advice on a group, and on which backend."""
    timed = [
        cell for cell in group if cell.mode != "rule" and cell.status in MEASURED and cell.time_s
    ]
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
    if cell.status not in MEASURED:
        return f"{name} on {it.backend} has the status {cell.status}: {cell.reason}"
    about = "about " if cell.status == "estimated" else ""
    figures = [about + seconds_text(cell.time_s), about + bytes_text(cell.peak_bytes)]
    if cell.compiles:
        figures.append(f"{seconds_text(cell.compile_s, 2)} of compiling")
    if cell.is_unchecked:
        figures.append("unchecked")
    return f"{name} on {it.backend}, {it.op} in {it.dtype}: {', '.join(figures)}"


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
    figures = [time, memory]
    if advice.break_even_calls:
        figures.append(f"pays after {count_text(advice.break_even_calls)} calls")
    if "precision" in advice.kinds and advice.rel_error is not None:
        figures.append(f"error {error_text(advice.rel_error)}")
    if advice.check == "partial":
        figures.append("only partly checked")
    return ", ".join(figures)


def _listed(attempts: list[Attempt]) -> str:
    return "; ".join(each.text for each in attempts)
