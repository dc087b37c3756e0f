"""The least and the greatest entry of an integer tensor, where its operations tell them.

JAX wraps and clamps every index. Most need neither, such as a loop's counter or a constant.
"""

from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.symbolic import agree
from gradmark.compiler.arrays.tensors import Tensor, apply, broadcast_to, cast, view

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
    if found is None or found.least < limits.min or found.greatest > limits.max:
        return None
    return found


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
    corners = [ours * theirs for ours in a for theirs in b]
    return Range(min(corners), max(corners))


def lies_within(x: Tensor, least: Any, greatest: Any) -> bool:
    """False if it may not."""
    found = range_of(x)
    return found is not None and bool(found.least >= least and found.greatest <= greatest)


def is_less(a: Tensor, b: Tensor) -> bool | None:
    """Whether `a < b`, if that is the same for all their entries."""
    ours = range_of(a)
    theirs = ours and range_of(b)
    if ours is None or theirs is None:
        return None
    if ours.least >= theirs.greatest:
        return False
    return True if ours.greatest < theirs.least else None


def uniform_number(x: Tensor) -> Any:
    """The number in all its entries, if it is a broadcast constant; otherwise None."""
    while x.op in ("view", "reshape"):
        x = x.args[0]
    is_plain = x.op == "constant" and isinstance(x.detail[0], bool | int | float)
    return x.detail[0] if is_plain else None


def widened(x: Tensor) -> Tensor:
    """As int64, and so is what it is computed from, where that cannot overflow.

    A kernel's integers have 64 bits, and it takes work to make them wrap as narrower ones.
    """
    known = range_of(x)
    if known is not None and agree(known.least, known.greatest):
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
