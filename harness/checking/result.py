"""What a cell's check comes to. The driver imports this, so it needs no NumPy."""

from dataclasses import dataclass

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
    # For later checks, and for the comparison with other cells
    fingerprint: tuple[float, ...] = ()  # a few of the slopes that it claims
    has_slopes: bool = False  # the fingerprint is more than the round-off of a derivative of zero
    is_kinked: bool = False
    has_round_off: bool = False
