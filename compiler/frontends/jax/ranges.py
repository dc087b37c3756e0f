"""The least and the greatest entry of an integer tensor, where its operations tell them.

JAX wraps and clamps every index. Most need neither, such as a loop's counter or a constant.
"""

from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree, value_of
from gradmark.compiler.arrays.tensors import apply, broadcast_to, cast, view

MAX_DEPTH = 12  # of the operations that are followed back
_REARRANGING = ("view", "reshape", "gather", "to_int")
_ARITHMETIC = ("add", "subtract", "multiply")


class Range(NamedTuple):
    least: Any
    greatest: Any


def range_of(x: Tensor, depth: int = MAX_DEPTH) -> Range | None:
    if x.kind != "int" or depth == 0:
        return None
    found, limits = _before_overflow(x, depth - 1), np.iinfo(x.dtype)
    if found is None:
        return None
    # No length comes near 64 bits, so a derived file need not test for that.
    ends = Range(*map(value_of, found)) if x.dtype.itemsize == 8 else found
    return found if _is_inside(ends, limits.min, limits.max) else None


def _is_inside(found: Range, least: Any, greatest: Any) -> bool:
    """Of symbolic lengths, it leaves a guard only if it holds: the other answer is always safe."""
    margins = found.least - least, greatest - found.greatest
    return all(value_of(each) >= 0 for each in margins) and all(each >= 0 for each in margins)


def _before_overflow(x: Tensor, depth: int) -> Range | None:
    if x.op == "constant":
        return Range(x.detail[0], x.detail[0])
    if x.op == "iota":
        return Range(0, x.shape[0] - 1)
    if x.op == "captured" and x.array.size:
        return Range(int(x.array.min()), int(x.array.max()))
    if x.op in _REARRANGING:
        return range_of(x.args[0], depth)
    if x.op == "entered":
        return range_of(x.args[1], depth)
    if x.op not in _ARITHMETIC:
        return None
    a = range_of(x.args[0], depth)
    b = a and range_of(x.args[1], depth)
    if a is None or b is None:
        return None
    if x.op == "add":
        return Range(a.least + b.least, a.greatest + b.greatest)
    if x.op == "subtract":
        return Range(a.least - b.greatest, a.greatest - b.least)
    factor, other = (a, b) if agree(*a) else (b, a)
    if not agree(*factor):
        return None
    ends = [end * factor.least for end in other]
    return Range(*ends) if factor.least >= 0 else Range(*reversed(ends))


def lies_within(x: Tensor, least: Any, greatest: Any) -> bool:
    """False if it may not."""
    found = range_of(x)
    return found is not None and _is_inside(found, least, greatest)


def only_value(x: Tensor) -> Any:
    """The integer, or the symbolic length, that is known to be in all its entries; or None."""
    found = range_of(x)
    return found.least if found is not None and agree(*found) else None


def is_negative(x: Tensor) -> bool | None:
    """None unless it is a constant, or is known to have no negative entry."""
    found = range_of(x)
    if found is None:
        return None
    if agree(*found):
        return bool(found.least < 0)
    return False if value_of(found.least) >= 0 and found.least >= 0 else None


def uniform_number(x: Tensor) -> Any:
    """The number in all its entries, if that is known; otherwise None."""
    while x.op in ("view", "reshape"):
        x = x.args[0]
    if x.op == "captured" and x.kind == "bool" and not x.array.any():
        return False  # as when JAX has found none of some constant indices to be negative
    is_plain = x.op == "constant" and isinstance(x.detail[0], bool | int | float)
    return x.detail[0] if is_plain else None


def widened(x: Tensor) -> Tensor:
    """As int64, and so is what it is computed from, where that cannot overflow.

    A kernel's integers have 64 bits, and it takes work to make them wrap as narrower ones.
    """
    known = range_of(x)
    if known is not None and agree(*known):
        return broadcast_to(cast(known.least, dtypes.INT64), x.shape)
    if x.dtype == dtypes.INT64:
        return x
    if x.op == "view":
        return view(widened(x.args[0]), x.shape, x.detail)
    if known is not None and x.op == "to_int":
        return widened(x.args[0])
    if known is not None and x.op in _ARITHMETIC:
        return apply(x.op, *map(widened, x.args))
    if _counts_from_the_end(x):
        index, length = map(widened, x.args[1].args)
        return apply("where", index < 0, index + length, index)
    return cast(x, dtypes.INT64)


def _counts_from_the_end(x: Tensor) -> bool:
    """Whether it is `where(index < 0, index + length, index)`."""
    if x.op != "where":
        return False
    test, shifted, index = x.args
    if test.op != "less" or shifted.op != "add" or shifted.args[0] is not index:
        return False
    tested, zero = test.args
    is_of_index = tested.op == "to_int" and tested.args[0] is index  # a comparison casts to int64
    is_zero = lies_within(zero, 0, 0)
    return is_of_index and is_zero and lies_within(shifted.args[1], 0, np.iinfo(x.dtype).max)
