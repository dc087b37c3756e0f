"""What a cell's check comes to."""

from dataclasses import dataclass, field

from gradmark.checking.findings import Findings
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.results.record.cell import CheckLevel


@dataclass(frozen=True)
class CheckResult:
    level: CheckLevel = "none"
    value: float | None = None
    derivative_norm: float | None = None
    rel_error: float | None = None
    notes: tuple[Diagnostic, ...] = ()
    failure: CellError | None = None  # it is not raised, so that a wrong cell keeps its figures
    ranks_apart: bool = False  # from the cells with other choices
    findings: Findings = field(default_factory=Findings)  # which a later check goes on from
    verdict: Verdict = field(default_factory=Verdict)  # at the timed inputs
