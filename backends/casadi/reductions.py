"""Reductions over any axes."""

import math
import operator
from functools import partial
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi import elementwise, loops, shapes, special
from gradmark.backends.casadi.array import Symbolic, asarray
from gradmark.problems.definition import Function
from gradmark.problems.types import Array


def _axes(a: Symbolic, axis: Any) -> list[int]:
    every = range(a.ndim)
    return list(every) if axis is None else sorted(every[each] for each in np.atleast_1d(axis))


def _result(a: Symbolic, axes: list[int], keepdims: bool, entries: MX, dtype: Any) -> Symbolic:
    shape = [1 if axis in axes else length for axis, length in enumerate(a.shape)]
    kept = [length for axis, length in enumerate(shape) if keepdims or axis not in axes]
    return Symbolic(entries, tuple(kept), dtype)


def _counting(a: Symbolic) -> Any:
    return float if a.dtype.kind == "f" else int


def total(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    a = asarray(a)
    axes, entries = _axes(a, axis), a.column
    if not a.size:
        return asarray(np.sum(np.zeros(a.shape, a.dtype), tuple(axes), keepdims=keepdims))
    if len(axes) == a.ndim:
        return _result(a, axes, keepdims, _whole_sum(entries), _counting(a))
    for each in reversed(axes):
        rows = casadi.reshape(entries, -1, math.prod(a.shape[:each])).T
        entries = casadi.repsum(rows, 1, a.shape[each]).T
    return _result(a, axes, keepdims, entries, _counting(a))


def _whole_sum(entries: MX) -> MX:
    """That of a product is an inner product, which needs no array of the terms."""
    if entries.is_op(casadi.OP_SQ):
        return casadi.sumsqr(entries.dep(0))
    if entries.is_op(casadi.OP_MUL) and entries.dep(0).shape == entries.dep(1).shape:
        return casadi.dot(entries.dep(0), entries.dep(1))
    return casadi.repsum(entries.T, 1, entries.numel())


def _by_halves(combine: Function, a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """With few nodes, however long the axes are."""
    a = asarray(a)
    axes = _axes(a, axis)
    length = math.prod(a.shape[each] for each in axes)
    rows = shapes.reshape(shapes.moveaxis(a, axes, range(len(axes))), (length, -1))
    while len(rows) > 1:
        half, odd = divmod(len(rows), 2)
        one, other, rest = shapes.pieces(rows, [half, half, odd])
        rows = shapes.concatenate([one.like(combine(one.column, other.column)), rest])
    return _result(a, axes, keepdims, rows.column, a.dtype)


def _extreme(
    of_all: Function, of_two: Function, a: Any, axis: Any = None, keepdims: bool = False
) -> Array:
    a = asarray(a)
    axes = _axes(a, axis)
    if len(axes) == a.ndim:
        return _result(a, axes, keepdims, of_all(a.column), a.dtype)
    return _by_halves(of_two, a, axis, keepdims)


largest = partial(_extreme, casadi.mmax, casadi.fmax)
least = partial(_extreme, casadi.mmin, casadi.fmin)


def prod(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    a = asarray(a)
    if not a.size:
        return asarray(np.prod(np.zeros(a.shape, a.dtype), axis, keepdims=keepdims))
    return _by_halves(operator.mul, elementwise.astype(a, _counting(a)), axis, keepdims)


def _any(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return total(elementwise.astype(a, bool), axis, keepdims) > 0


def _all(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return ~_any(elementwise.MEMBERS["logical_not"](a), axis, keepdims)


def mean(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    a = asarray(a)
    return total(a, axis, keepdims) / math.prod(a.shape[each] for each in _axes(a, axis))


def var(a: Any, axis: Any = None, ddof: float = 0, keepdims: bool = False) -> Array:
    a = asarray(a)
    count = math.prod(a.shape[each] for each in _axes(a, axis))
    return total((a - mean(a, axis, keepdims=True)) ** 2, axis, keepdims) / (count - ddof)


def _first_place(extreme: Function, a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    a = asarray(a)
    places = shapes.positions(a) if axis is None else np.indices(a.shape, sparse=True)[axis]
    is_extreme = a == extreme(a, axis, keepdims=True)
    return least(elementwise.where(is_extreme, places, a.size), axis, keepdims)


def logsumexp(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    """CasADi's own takes only a vector, and can miss its largest entry, and then overflow."""
    shift = elementwise.applied(special.shift_for_exp, float, largest(a, axis, keepdims=True))
    terms = elementwise.applied(casadi.exp, float, a - shift)
    logarithm: Array = elementwise.applied(casadi.log, float, total(terms, axis, keepdims))
    return logarithm + shapes.reshape(shift, logarithm.shape)


def cumsum(a: Any, axis: int | None = None) -> Array:
    rows = shapes.ravel(a) if axis is None else shapes.moveaxis(a, axis, 0)
    start = np.zeros(rows.shape[1:], _counting(rows))
    _, sums = loops.scan(lambda so_far, row: (so_far + row, so_far + row), start, rows)
    return shapes.moveaxis(sums, 0, axis or 0)


def searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    values: Array = shapes.expand_dims(v, -1)
    return total(values > a if side == "left" else values >= a, axis=-1)


MEMBERS: dict[str, Function] = {
    "sum": total,
    "max": largest,
    "min": least,
    "prod": prod,
    "mean": mean,
    "var": var,
    "std": lambda *args, **kwargs: elementwise.applied(casadi.sqrt, float, var(*args, **kwargs)),
    "all": _all,
    "any": _any,
    "argmax": partial(_first_place, largest),
    "argmin": partial(_first_place, least),
    "logsumexp": logsumexp,
    "cumsum": cumsum,
    "searchsorted": searchsorted,
}
