"""A job's last call, whose inputs are the reference's timed ones here."""

from collections.abc import Iterator

from gradmark.checking.cell.settling import settle
from gradmark.checking.cell.subject import CheckedCell, NoReferenceError
from gradmark.checking.findings import Doubt, Fault, Finding, Findings
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    try:
        call = cell.call(0)
        assert call
        # Near an optimum, the gradient is what is left of terms that cancel.
        found = settle(cell, call, expects_round_off=True)
    except NoReferenceError as error:
        yield Doubt(Diagnostic("last-call-not-checked", cause=error.cause))
        return
    if isinstance(found, Fault):
        yield found.within("at-last-call")
    elif found.verdict.undecided("unjudged") and not earlier.of(Doubt):
        yield Doubt(Diagnostic("undecided-at-last-call"))
