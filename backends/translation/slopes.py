"""Values whose gradient is not their own, and values that are valid only if a condition holds."""

import math

from gradmark.backends.translation import tables
from gradmark.backends.translation.elementwise import combined, stopped
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.arrays.tensors import apply

MAX_DEPTH = 2  # of the sums that the linear part of a `ruled` is taken apart at

_WITH_A_SLOPE = "{0} + xp.where(xp.isfinite({2}), {1} - {2}, 0.0)"


def _ruled(writer: Writer, x: Tensor) -> Compact:
    value, linear = x.args
    if writer.form(value) == writer.form(linear):
        return writer.form(value)
    if not linear.moves:
        return stopped(writer, value)
    if linear.op == "where" and linear.args[1] is value and not linear.args[2].moves:
        return writer.form(where(linear.args[0], value, apply("stop_gradient", value)))
    writer.limit_order(1)
    # Each term adds zero to the value. An infinite one has lost its gradient, but the others not.
    result = stopped(writer, value)
    for term in _moving_terms(linear):
        operands = result, writer.form(term), stopped(writer, term)
        result = combined(writer, _WITH_A_SLOPE, operands, x.dtype)
    return result


def _moving_terms(x: Tensor, depth: int = MAX_DEPTH) -> list[Tensor]:
    if x.op != "add" or depth == 0:
        return [x] if x.moves else []
    return [term for each in x.args for term in _moving_terms(each, depth - 1)]


def _required(writer: Writer, x: Tensor) -> Compact:
    """Compiled code cannot raise an error, so the value and its gradient become NaN."""
    value, holds = x.args
    if tables.number_in(writer.form(holds)):
        return writer.form(value)
    if x.kind != "float":
        refuse("a check that guards integers", x.line)
    return writer.form(value * where(holds, 1.0, math.nan).astype(x.dtype))


WRITERS: dict[str, Write] = {"ruled": _ruled, "required": _required}
