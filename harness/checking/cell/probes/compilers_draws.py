"""A compiler that draws its own random numbers, which no reference can have.

The cell's worker has held the timed callable to the slopes of its own value. The other probes
judge the nearest callable whose draws can be held.
"""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell
from gradmark.checking.findings import Doubt, Finding, Findings


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    draws = cell.first_calls[-1].compilers_draws
    if draws is None:
        return
    if draws.fault and draws.fault.size > (cell.traits.tolerances.given or 0.0):
        yield draws.fault
    else:
        yield Doubt(draws.doubt)
