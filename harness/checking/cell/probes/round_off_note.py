"""Says so if an error passed as round-off. A large one could hide a fault, and is a doubt."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell, excused
from gradmark.checking.findings import Doubt, Finding, Findings, Note
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    fault = next((each.verdict.fault for each in excused(earlier)), None)
    if fault is None:
        return
    tolerances = cell.traits.tolerances
    diagnostic = Diagnostic("round-off", dtype=tolerances.dtype, error=fault.size)
    if fault.is_small or fault.size <= tolerances.usual.derivative:
        yield Note(diagnostic)
    else:
        yield Doubt(diagnostic)
