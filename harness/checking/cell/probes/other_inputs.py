"""A cached answer, or a constant that was compiled in, is wrong at a second set of inputs.

There is a third set if some array was undecided at both, as it is at a kink.
"""

from collections.abc import Iterator

from gradmark.checking.cell.settling import settle
from gradmark.checking.cell.subject import CheckedCell, NoReferenceError, excused, verdicts_by_point
from gradmark.checking.doubts import always_undecided
from gradmark.checking.findings import Doubt, Fault, Finding, Findings
from gradmark.diagnostics import Diagnostic


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    try:
        second = _at_point(cell, 1, earlier)
        yield from second
        so_far = earlier.adding(*second)
        if second and always_undecided(verdicts_by_point(so_far)):
            yield from _at_point(cell, 2, so_far)
    except NoReferenceError as error:
        yield Doubt(Diagnostic("timed-inputs-alone", cause=error.cause))


def _at_point(cell: CheckedCell, point: int, earlier: Findings) -> list[Finding]:
    call = cell.call(point)
    if call is None:
        return []
    found = settle(cell, call, bool(excused(earlier)))
    return [found.within("at-other-inputs") if isinstance(found, Fault) else found]
