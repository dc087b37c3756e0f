"""Where a cell has regressed: the operations and the lines that have grown most."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gradmark.diagnostics.units import MISSING, bytes_text, seconds_text
from gradmark.reports.text.tables import Table
from gradmark.results.record.comparison import Comparison, LineChange

_HEADINGS = ["<line", "base", "head", "more"]

Formatter = Callable[[float], str]


@dataclass(frozen=True)
class Growth:
    table: Table
    line: str | None  # that has grown most
    amount: str  # by how much it has


def growths(comparison: Comparison, name: str) -> Iterator[Growth]:
    """For each metric that has regressed. `name` is the cell's."""
    is_slower = comparison.time.verdict == "regressed"
    if is_slower and comparison.changes:
        yield _of_operations(comparison, f"{name}: operations that take longer")
    if comparison.memory.verdict == "regressed" and comparison.saved:
        title = f"{name}: lines that keep more for the backward pass"
        yield _of_lines(comparison, comparison.saved, title, bytes_text)
    lacks_lines = is_slower and not any(each.line for each in comparison.changes)
    if (comparison.compile.verdict == "regressed" or lacks_lines) and comparison.traced:
        title = f"{name}: lines that are traced to more operations"
        yield _of_lines(comparison, comparison.traced, title, "{:,}".format)


def where_tables(comparison: Comparison, name: str) -> list[Table]:
    return [growth.table for growth in growths(comparison, name)]


def _of_operations(comparison: Comparison, title: str) -> Growth:
    rows = [
        [it.name, it.phase or MISSING, *_texts(it.line, it.base_s, it.head_s, _seconds)]
        for it in comparison.changes
    ]
    headings = ["<operation", "<pass", *_HEADINGS]
    table = Table(title, headings, rows, [[comparison.identity]] * len(rows))
    first = comparison.changes[0]
    return Growth(table, first.line, f"{first.name} takes +{_seconds(first.head_s - first.base_s)}")


def _of_lines(
    comparison: Comparison, changes: Sequence[LineChange], title: str, text: Formatter
) -> Growth:
    rows = [_texts(it.line, it.base, it.head, text) for it in changes]
    table = Table(title, _HEADINGS, rows, [[comparison.identity]] * len(rows))
    first = changes[0]
    return Growth(table, first.line, f"+{text(first.head - first.base)}")


def _texts(line: str | None, base: float, head: float, text: Formatter) -> list[str]:
    return [line or MISSING, text(base) if base else MISSING, text(head), f"+{text(head - base)}"]


def _seconds(seconds: float) -> str:
    return seconds_text(seconds, 2)
