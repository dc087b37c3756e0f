"""Element-wise operations and casts, on operands that are not broadcast first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.backends.translation import clamps, layout, tables
from gradmark.backends.translation.layout import Compact, held_as
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import ARITHMETIC, OPERATIONS
from gradmark.compiler.arrays.refusals import refuse

WHERE = "xp.where({0}, {1}, {2})"
_UNARY = """
    logical_not floor ceil trunc sqrt exp exp2 log log2 log10 expm1 log1p tanh cosh sinh
    sin cos tan arcsin arccos arctan arcsinh arccosh arctanh expit erf erfc gammaln digamma
""".split()
_BINARY = "equal not_equal logical_and logical_or maximum minimum arctan2".split()
_TEXTS = {
    **{name: f"xp.{name}({{0}})" for name in _UNARY},
    **{name: f"xp.{name}({{0}}, {{1}})" for name in _BINARY},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "power": "xp.power({0}, {1})",
    "negative": "-{0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "fma": "{0} * {1} + {2}",
    "absolute": "xp.abs({0})",
    "rint": "xp.round({0})",
    "where": WHERE,
    "select": WHERE,
    "quotient": "xp.floor_divide({0}, {1})",
}
# Its slope at zero is zero, which that of JAX's own is not.
_MOVING_ABSOLUTE = "{0} * xp.sign(xp.stop_gradient({0}))"
_RIGHT_IDENTITY = {"multiply": 1, "divide": 1, "subtract": 0, "quotient": 1, "logical_and": True}
_LEFT_IDENTITY = {"multiply": 1, "logical_and": True}
_OF_A_GATHER = ("where", "stop_gradient")  # for what JAX reads out of range
_ON_BITS = "arithmetic on the bits of numbers"
_LACKING = {
    "erf_inv": "the inverse of the error function",
    "trigamma": "the trigamma function",
    **dict.fromkeys(["bits_of_single", "bits_of_double"], _ON_BITS),
    **dict.fromkeys(["single_of_bits", "double_of_bits"], _ON_BITS),
}


def applied(writer: Writer, x: Tensor, text: str) -> Compact:
    """The element-wise expression of the tensor's operands."""
    operands = [writer.cast(writer.form(it), held_as(it.dtype)) for it in x.args]
    return combined(writer, text, operands, held_as(x.dtype))


def combined(writer: Writer, text: str, operands: Sequence[Compact], dtype: DType) -> Compact:
    """They have one shape. A number is printed as such, if an array gives it a dtype."""
    code, axes = writer.code, layout.common_axes(operands)
    values = [layout.aligned(code, each, axes) for each in operands]
    typed = range(1 if text == WHERE else 0, len(operands))
    numbers = [at for at in typed if values[at].array is not None and not values[at].array.ndim]
    for at in numbers[1:] if len(numbers) == len(typed) else numbers:
        if operands[at].dtype.kind != "b":
            values[at] = code.number(values[at].array)
    return Compact(code.value(text, *values), axes, operands[0].shape, dtype)


def _folded(writer: Writer, x: Tensor) -> Compact | None:
    def compute(*arrays: Any) -> Any:
        given = (array.astype(it.dtype) for array, it in zip(arrays, x.args, strict=True))
        result = np.asarray(OPERATIONS[x.op].evaluate(*given))
        return result.astype(x.dtype).astype(held_as(x.dtype))

    return tables.folded(writer, compute, [*map(writer.form, x.args)])


def _before_its_loop(writer: Writer, x: Tensor) -> Compact | None:
    """Work on the indices that a loop is handed is done once, for all its steps."""
    operands = [*map(writer.form, x.args)]
    rows = [writer.rows.get(it.value) for it in operands if it.value.array is None]
    is_on_indices = x.op in _OF_A_GATHER or all(it.kind != "float" for it in (x, *x.args))
    if not is_on_indices or not rows or None in rows:
        return None
    step, *others = {row.step for row in rows if row}
    if others or step not in writer.lengths:
        return None
    changing = {axis for each in operands for axis in each.changing}
    if not any(it.value in writer.rows and changing == {*it.changing} for it in operands):
        return None  # its table would be larger than theirs
    count = writer.lengths[step]
    wholes = [
        writer.tensor(tables.with_steps(writer, form, count), each.dtype, each)
        for form, each in zip(operands, x.args, strict=True)
    ]
    whole = replace(x, args=tuple(wholes), shape=(count, *x.shape))
    return tables.at_step(writer, writer.form(whole), step)


def _unless_known(write: Write) -> Write:
    return lambda writer, x: _folded(writer, x) or _before_its_loop(writer, x) or write(writer, x)


def _operation(writer: Writer, x: Tensor) -> Compact:
    operands = [*map(writer.form, x.args)]
    numbers = [*map(tables.number_in, operands)]
    text = _MOVING_ABSOLUTE if x.op == "absolute" and x.moves else _TEXTS[x.op]
    if x.op in _RIGHT_IDENTITY and numbers[1] == _RIGHT_IDENTITY[x.op]:
        return operands[0]
    if x.op in _LEFT_IDENTITY and numbers[0] == _LEFT_IDENTITY[x.op]:
        return operands[1]
    if x.op == "add" and x.kind == "int" and 0 in numbers:
        return operands[1] if numbers[0] == 0 else operands[0]
    if text == WHERE and numbers[0] is not None:
        return operands[1] if numbers[0] else operands[2]
    if text == WHERE and clamps.is_known_to_hold(writer, x.args[0], x.args[1]):
        return operands[1]
    if x.args[-1].kind != "int":
        return applied(writer, x, text)
    return _on_integers(writer, x, text, operands)


def _on_integers(writer: Writer, x: Tensor, text: str, operands: Sequence[Compact]) -> Compact:
    """They are compared and chosen in the dtype that they have, which spares casts."""
    integers = [each for each in operands if each.dtype.kind != "b"]
    dtype = held_as(x.args[-1].dtype)
    own = {each.dtype for each in integers if each.value.array is None}
    if x.op not in ARITHMETIC and len(own) == 1:
        narrow = held_as(own.pop())
        if all(_fits(each.value.array, narrow) for each in integers):
            dtype = narrow
    given = [each if each.dtype.kind == "b" else writer.cast(each, dtype) for each in operands]
    if x.op == "quotient" and not tables.number_in(given[1]):
        dividend, divisor = x.args  # some frameworks raise an error if it is zero
        safe = where(divisor == 0, 0, dividend), where(divisor == 0, 1, divisor)
        given = [writer.cast(writer.form(each), dtype) for each in safe]
    result = combined(writer, text, given, dtype if x.kind == "int" else x.dtype)
    return wrapped(writer, result, x.dtype) if x.op in ARITHMETIC else result


def _fits(array: Any, dtype: DType) -> bool:
    return array is None or np.array_equal(array.astype(dtype), array)


def wrapped(writer: Writer, x: Compact, dtype: DType) -> Compact:
    """Into the range of a dtype that `xp` lacks."""
    if held_as(dtype) == dtype or dtype == dtypes.UINT64:
        return x
    least, count = np.iinfo(dtype).min, 2 ** (8 * dtype.itemsize)
    numbers = [writer.code.number(each) for each in (-least, count)]
    text = "xp.remainder({0} + {1}, {2}) - {1}" if least else "xp.remainder({0}, {2})"
    x = writer.cast(x, dtypes.INT64)
    return replace(x, value=writer.code.value(text, x.value, *numbers))


def _cast(writer: Writer, x: Tensor) -> Compact:
    [given] = x.args
    operand = writer.form(given)
    if x.kind == given.kind == "int":
        # JAX narrows its arguments when they are put on the device, and they must fit.
        is_input = given.op == "argument" and x.dtype == np.int32 and given.dtype == np.int64
        if is_input or np.can_cast(given.dtype, x.dtype):
            return operand
    return wrapped(writer, writer.cast(operand, held_as(x.dtype)), x.dtype)


def _truncated_remainder(writer: Writer, x: Tensor) -> Compact:
    """It has the dividend's sign, where `xp.remainder` has the divisor's."""
    dividend, divisor = x.args
    sign = where(dividend < 0, -1.0, 1.0).astype(x.dtype)
    operands = [writer.form(each) for each in (sign, dividend, divisor)]
    return combined(writer, "{0} * xp.remainder({0} * {1}, xp.abs({2}))", operands, x.dtype)


def _masked(writer: Writer, x: Tensor) -> Compact:
    """`xp` has no bitwise functions, but the lowest bits are a remainder."""
    is_known = tables.number_in(writer.form(x.args[1])) is not None
    number, mask = x.args if is_known else x.args[::-1]
    bits = tables.number_in(writer.form(mask))
    if bits is None or not 0 <= bits < 2**62 or bits & (bits + 1):
        refuse(_ON_BITS, x.line)
    return writer.form(number - number // (bits + 1) * (bits + 1))


def stopped(writer: Writer, x: Tensor) -> Compact:
    operand, text = writer.form(x), "xp.stop_gradient({0})"
    if x.kind != "float" or operand.value.array is not None or operand.value.text == text:
        return operand
    return replace(operand, value=writer.code.value(text, operand.value))


def _lacking(writer: Writer, x: Tensor) -> Compact:
    refuse(_LACKING[x.op], x.line)


_OPERATIONS: dict[str, Write] = {
    **dict.fromkeys(_TEXTS, _operation),
    **dict.fromkeys(_LACKING, _lacking),
    **dict.fromkeys(["to_float", "to_int"], _cast),
    "fmod": _truncated_remainder,
    "masked": _masked,
    "stop_gradient": lambda writer, x: stopped(writer, x.args[0]),
}
WRITERS: dict[str, Write] = {op: _unless_known(write) for op, write in _OPERATIONS.items()}
