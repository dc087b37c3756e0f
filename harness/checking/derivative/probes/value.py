"""The value is that of the problem's own function."""

from collections.abc import Iterator

from gradmark.checking.derivative.comparison import round_off
from gradmark.checking.derivative.subject import JudgedResult
from gradmark.checking.findings import Fault, Finding, Findings, Measured, ProvisionalFault
from gradmark.checking.slopes.directions import rms, summed_up
from gradmark.diagnostics import Diagnostic


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    value, true = result.outcome.value, result.point.value
    if value is None:
        return
    if true.size == 1 and value.size != 1:
        yield Fault(Diagnostic("value-is-no-scalar", shape=str(value.shape)))
        return
    if true.size != 1 and value.shape != true.shape:
        yield Fault(Diagnostic("value-misshapen", shape=str(value.shape), wanted=str(true.shape)))
        return

    size, miss = rms(true), rms(value.ravel() - true.ravel())
    error = miss / size if size else None
    if _is_allowed(result, miss):
        if not result.outcome.numbers:  # or the error on record is the derivative's
            yield Measured(error)
        return
    if value.size == 1:
        diagnostic = Diagnostic("value-off", got=summed_up(value), expected=summed_up(true))
    else:
        diagnostic = Diagnostic("values-off", miss=miss)
    size = error or 1.0
    fault = Fault(diagnostic, "value", size, rel_error=error, may_be_a_solvers=size < 1e-3)
    yield ProvisionalFault(fault) if fault.is_small else fault


def _is_allowed(result: JudgedResult, miss: float) -> bool:
    tolerances = result.tolerances
    allowed = tolerances.value * rms(result.point.value)
    if miss <= allowed:
        return True
    # Terms that cancel leave a value far smaller than its round-off. Their slopes tell their size.
    slopes = result.point.value_slopes
    if slopes is None:
        return False
    return miss <= allowed + tolerances.derivative * slopes.size + round_off(slopes, tolerances)
