"""An estimate computes only some entries of the derivative, so the others are not checked."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell
from gradmark.checking.findings import Doubt, Finding, Findings
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    if not cell.first_calls[-1].is_whole:
        yield Doubt(Diagnostic("sampled-entries"))
