"""The precision that a cell really computes in, which its tolerance follows."""

from contextlib import suppress

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.parts.tracer import Precision
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import HALF, host_dtype, least_precise
from gradmark.problems.inputs.values import InputValues


def precision_used(
    function: BoundCall | None, point: InputValues, dtype: str
) -> tuple[str, list[Diagnostic]]:
    """The least precise dtype, and notes. `function` is run once, to see what it casts to."""
    seen = Precision()
    with suppress(Exception):  # the cell's own call has worked, and it is held to its dtype
        seen = function.precision() if function else seen
    given = [dtype]
    if point.dtype == dtype and point.own_dtypes:  # 16-bit data may well be widened at once
        given += [
            *filter(None, point.dtypes_of(point.wrt)),
            *map(host_dtype, point.own_dtypes.values()),
        ]
    used = least_precise([*given, *seen.half_dtypes])
    if used != dtype:
        return used, [Diagnostic("computes-in-narrower-dtype", dtype=used)]
    if not seen.has_autocast or used in HALF:
        return used, []
    if dtype == "float64":
        return used, [Diagnostic("autocast-leaves-float64")]
    return used, [Diagnostic("autocast-did-nothing")]
