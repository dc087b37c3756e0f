"""The very first result, at the timed inputs. An estimate that was then completed has two."""

from collections.abc import Iterator
from contextlib import suppress

from gradmark.checking.cell import settling
from gradmark.checking.cell.subject import CheckedCell, NoReferenceError, Unchecked
from gradmark.checking.findings import Fault, Finding, Findings
from gradmark.checking.summaries import CallSummary
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    try:
        for call in cell.first_calls:
            found = settling.settle(cell, call, expects_round_off=False)
            if isinstance(found, Fault):
                found = _narrowed_down(cell, call, found)
            yield found
    except NoReferenceError as error:
        yield Unchecked(Diagnostic("unchecked", cause=error.cause))


def _narrowed_down(cell: CheckedCell, call: CallSummary, fault: Fault) -> Fault:
    traits = cell.traits
    is_another_value = fault.kind == "value" and not fault.is_small
    may_be_the_dtype = (
        is_another_value and traits.is_native and traits.tolerances.dtype == "float32"
    )
    if may_be_the_dtype and settling.is_known_to_be_right_in_float64(cell):
        if cell.verdict_on_definition(call.point) is None:  # its own function differs too
            raise CellError("unsupported", Diagnostic("other-values-in-float32"))
        fault = settling.only_in_this_dtype(cell, fault)
    if call is cell.first_calls[0] and _is_right_now(cell, call):
        return fault.within("on-first-call-alone")
    return fault


def _is_right_now(cell: CheckedCell, first: CallSummary) -> bool:
    with suppress(NoReferenceError, CellError):  # it only adds to the reason
        again = cell.call(0)
        if again and not again.fault and again.digest != first.digest:
            return not cell.judge(again).fault
    return False
