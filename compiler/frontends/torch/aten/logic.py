"""Comparisons, operations on masks, and choices by a mask."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, indexing, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten.promotion import promoted
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import select, where
from gradmark.compiler.frontends.torch.requirements import require

_COMPARISONS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}
_MIRRORED = {"gt": "less", "ge": "less_equal"}
_CONNECTIVES = {"and": "logical_and", "or": "logical_or", "xor": "not_equal", "not": "logical_not"}
_POWERS_OF_TWO = np.left_shift(1, np.arange(64, dtype=np.int64))  # the last wraps to -2**63


def _compared(op: str, a: Any, b: Any) -> Tensor:
    return apply(op, *promoted(a, b))


def _mirrored(op: str, a: Any, b: Any) -> Tensor:
    return _compared(op, b, a)


def _logical(op: str, *operands: Any) -> Tensor:
    return apply(op, *(cast(each, dtypes.BOOL) for each in operands))


def _bitwise(op: str, *operands: Any) -> Tensor:
    """Those on integers all follow from `and`."""
    a, *others = promoted(*operands)
    if a.kind == "bool":
        return apply(op, a, *others)
    if not others:
        return cast(-1, a.dtype) - a
    [b] = others
    both = cast(apply("masked", a, b), a.dtype)
    if op == "logical_and":
        return both
    return a - both + b if op == "logical_or" else a - both + (b - both)


for _name, _op in _COMPARISONS.items():
    aten(_name)(partial(_compared, _op))
for _name, _op in _MIRRORED.items():
    aten(_name)(partial(_mirrored, _op))
for _name, _op in _CONNECTIVES.items():
    aten(f"logical_{_name}")(partial(_logical, _op))
    aten(f"bitwise_{_name}")(partial(_bitwise, _op))


def _shift(x: Any, count: Any) -> tuple[Tensor, Tensor, Tensor]:
    """x, two to the power of the count, and whether that count shifts all of its bits out."""
    x, count = promoted(x, count)
    if x.kind != "int":
        raise RuntimeError(f"only integers can be shifted, and not {x.dtype}")
    is_gone = (count < 0) | (count >= 8 * x.dtype.itemsize)
    power = indexing.take(_POWERS_OF_TWO, where(is_gone, 0, cast(count, dtypes.INT64)), 0)
    return x, power, is_gone


@aten("bitwise_left_shift", "__lshift__")
def shift_left(x: Any, count: Any) -> Tensor:
    x, power, is_gone = _shift(x, count)
    return cast(where(is_gone, 0, cast(x, dtypes.INT64) * power), x.dtype)


@aten("bitwise_right_shift", "__rshift__")
def shift_right(x: Any, count: Any) -> Tensor:
    x, power, is_gone = _shift(x, count)
    wide = cast(x, dtypes.INT64)
    return cast(where(is_gone | (power < 0), where(wide < 0, -1, 0), wide // power), x.dtype)


@aten("isnan")
def is_nan(x: Tensor) -> Tensor:
    return apply("not_equal", x, x)


@aten("isinf")
def is_infinite(x: Tensor) -> Tensor:
    return apply("equal", abs(x), math.inf)


@aten("isposinf")
def is_plus_infinity(x: Tensor) -> Tensor:
    return apply("equal", x, math.inf)


@aten("isneginf")
def is_minus_infinity(x: Tensor) -> Tensor:
    return apply("equal", x, -math.inf)


@aten("where")
def choose(test: Tensor, a: Any, b: Any) -> Tensor:
    return select(test, *promoted(a, b))


@aten("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return select(mask, cast(value, x.dtype), x)


@aten("is_same_size", "_has_same_storage_numel")
def have_one_shape(a: Tensor, b: Tensor) -> bool:
    """Forward mode asks this."""
    return a.shape == b.shape


@aten("_is_all_true")
def validated(holds: Tensor) -> Tensor:
    """PyTorch asks this only in order to raise, as when a distribution checks its arguments."""
    require(holds, "a parameter or a value is outside what its distribution allows")
    return tensors.cast(True, dtypes.BOOL)


@aten("_assert_async")
def asserted(holds: Tensor, message: str = "an assertion has failed") -> None:
    require(holds, message)
