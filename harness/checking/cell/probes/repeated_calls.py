"""A function that keeps state may have gone wrong while it was timed."""

from collections.abc import Iterator

from gradmark.checking.cell.settling import settle
from gradmark.checking.cell.subject import CheckedCell, NoReferenceError, Unchecked, excused
from gradmark.checking.findings import Doubt, Fault, Finding, Findings
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    try:
        call = cell.call(0)
        assert call
        found = settle(cell, call, bool(excused(earlier)))
        yield found.within("after-repeated-calls") if isinstance(found, Fault) else found
    except NoReferenceError as error:
        if not earlier.of(Unchecked):
            yield Doubt(Diagnostic("not-checked-again", cause=error.cause))
