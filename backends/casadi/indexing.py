"""Gathers and scatters. Indices whose numbers are known become a part of the graph."""

import math
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi import shapes
from gradmark.backends.casadi.array import Symbolic, asarray, numbers_of
from gradmark.problems.inputs.values import NumpyArray

MIN_WIDE_ROW = 16  # such rows are quicker to pick with a sparse matrix than entry by entry


def getitem(a: Any, key: Any) -> Symbolic:
    a, key = asarray(a), [*map(_settled, key if isinstance(key, tuple) else [key])]
    if any(isinstance(each, Symbolic) for each in key):
        return _gathered(a, key)
    if len(key) == 1 and _picks_wide_rows(a, key[0]):
        return _rows(a, key[0])
    return shapes.picked(a, np.asarray(shapes.positions(a)[tuple(key)]))


def _settled(index: Any) -> Any:
    """With numbers in place of symbols, if it has them. A mask must, as it decides the shape."""
    if not isinstance(index, Symbolic):
        return index
    numbers = np.asarray(index) if index.dtype == bool else numbers_of(index)
    return index if numbers is None else numbers


def _picks_wide_rows(a: Symbolic, index: Any) -> bool:
    is_list = isinstance(index, np.ndarray) and index.dtype != bool and index.size > 1
    return is_list and math.prod(a.shape[1:]) >= MIN_WIDE_ROW


def _rows(a: Symbolic, index: NumpyArray) -> Symbolic:
    rows = np.arange(len(a))[index].ravel().tolist()
    choice = casadi.Sparsity(len(a), len(rows), list(range(len(rows) + 1)), rows)
    entries = casadi.mtimes(casadi.reshape(a.column, -1, len(a)), casadi.DM(choice, 1))
    return Symbolic(entries, (*index.shape, *a.shape[1:]), a.dtype)


def _gathered(a: Symbolic, key: list[Any]) -> Symbolic:
    """A position is where it would be if the symbolic indices were zero, plus their strides."""
    at_zero = [shapes.outline(each.shape) if isinstance(each, Symbolic) else each for each in key]
    start = np.asarray(shapes.positions(a)[tuple(at_zero)])
    places = asarray(start).column
    for at, (index, axis) in enumerate(zip(key, _axes(key, a.ndim), strict=True)):
        if not isinstance(index, Symbolic):
            continue
        # The same key on an array that counts along this axis shows which index each entry uses.
        counting = np.arange(index.size).reshape(-1, *[1] * (a.ndim - axis - 1))
        counting = np.broadcast_to(counting, (*a.shape[:axis], index.size, *a.shape[axis + 1 :]))
        used = counting[(*at_zero[:at], shapes.positions(index), *at_zero[at + 1 :])]
        from_start = index.like(index.column + a.shape[axis] * (index.column < 0))
        stride = math.prod(a.shape[axis + 1 :])
        places += stride * shapes.picked(from_start, np.asarray(used)).column
    return Symbolic(a.column.nz[places], start.shape, a.dtype)


def _axes(key: list[Any], ndim: int) -> list[int]:
    """The first axis that each part of a key applies to."""
    counts = []
    for each in key:
        if each is None or each is Ellipsis:
            counts.append(0)
        else:
            counts.append(each.ndim if getattr(each, "dtype", None) == np.bool_ else 1)
    spare = ndim - sum(counts)
    counts = [spare if each is Ellipsis else count for each, count in zip(key, counts, strict=True)]
    return [sum(counts[:at]) for at in range(len(key))]


def take(a: Any, indices: Any, axis: int | None = None) -> Symbolic:
    if axis is None:
        return getitem(shapes.ravel(a), indices)
    a = asarray(a)
    return getitem(a, (*[slice(None)] * (axis % a.ndim), indices))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Symbolic:
    if axis is None:
        return take(arr, indices)
    arr = asarray(arr)
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return getitem(arr, tuple(key))


def scatter_add(target: Any, index: Any, values: Any) -> Symbolic:
    """It is the transpose of a gather, which CasADi's reverse mode knows."""
    start = asarray(target)
    anything = Symbolic(MX.sym("anything", start.size), start.shape)
    gathered = getitem(anything, index)
    addends = shapes.broadcast_to(values, gathered.shape).column
    [[added]] = casadi.reverse([gathered.column], [anything.column], [[addends]])
    return start.like(start.column + added)
