"""Passes on what the reference noticed, such as a stopped gradient."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell, verdicts_by_point
from gradmark.checking.findings import Finding, Findings


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    for verdict in verdicts_by_point(earlier):
        yield from verdict.notes
