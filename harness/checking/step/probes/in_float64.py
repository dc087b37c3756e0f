"""A variant that computes in 16 bits is also run in float64, where no round-off hides a mistake."""

from collections.abc import Iterator

from gradmark.checking.findings import Fault, Finding, Findings
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import HALF


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    if state.tolerances.dtype not in HALF:
        return
    if fault := state.judge_in_float64().fault:
        diagnostic = Diagnostic("even-in-float64", fault=fault.diagnostic)
        yield Fault(diagnostic, rel_error=state.error, has_cause=True)
