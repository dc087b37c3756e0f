"""A rule's cache whose key is rounded, or has a tolerance. It is right at inputs far away."""

from collections.abc import Iterator

from gradmark.checking.cell.settling import settle
from gradmark.checking.cell.subject import CheckedCell, NoReferenceError, excused
from gradmark.checking.findings import Doubt, Fault, Finding, Findings
from gradmark.checking.summaries import NEAR_POINT
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    if not cell.traits.is_rule:
        return
    try:
        call = cell.call(NEAR_POINT)
        if call and call.digest == cell.first_calls[-1].digest:
            found = settle(cell, call, bool(excused(earlier)))
            yield found.within("same-answer-nearby") if isinstance(found, Fault) else found
    except NoReferenceError as error:
        yield Doubt(Diagnostic("timed-inputs-alone", cause=error.cause))
