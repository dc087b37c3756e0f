"""Code that always returns zeros is right where the derivative is zero, which proves little."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell, verdicts_by_point
from gradmark.checking.findings import Doubt, Finding, Findings, Note
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    timed, *others = verdicts_by_point(earlier)
    if not timed.is_flat or timed.undecided():
        return
    if others and others[0].undecided():
        yield Doubt(Diagnostic("undecided-at-other-inputs"))
    yield Note(Diagnostic("zero-derivative"))
