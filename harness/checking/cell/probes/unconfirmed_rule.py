"""A custom rule that finite differences could judge at no inputs has only confirmed itself."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell, Unchecked, verdicts_by_point
from gradmark.checking.findings import Finding, Findings
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    if all(verdict.has_unjudged_rule for verdict in verdicts_by_point(earlier)):
        yield Unchecked(Diagnostic("unchecked", cause=Diagnostic("rule-cannot-confirm-itself")))
