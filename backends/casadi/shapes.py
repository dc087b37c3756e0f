"""Moving entries about. NumPy does it to their positions, and CasADi picks the entries there."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi.array import Shape, Symbolic, asarray
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray

REARRANGING = "flip roll tile repeat diagonal".split()
REARRANGING_WITH_ZEROS = "diag tril triu".split()


def positions(a: Symbolic) -> NumpyArray:
    return np.arange(a.size).reshape(a.shape)


def outline(shape: Shape) -> NumpyArray:
    """An array that takes no memory, to ask NumPy about shapes."""
    return np.broadcast_to(0, shape)


def picked(a: Symbolic, places: NumpyArray) -> Symbolic:
    entries = a.column.nz[places.ravel().tolist()] if places.size else MX(0, 1)
    return Symbolic(entries, places.shape, a.dtype)


def _rearranged(function: Function, a: Any, *args: Any, **kwargs: Any) -> Symbolic:
    a = asarray(a)
    return picked(a, function(positions(a), *args, **kwargs))


def _rearranged_with_zeros(function: Function, a: Any, k: int = 0) -> Symbolic:
    a = asarray(a)
    padded = Symbolic(casadi.vertcat(0, a.column), (1 + a.size,), a.dtype)
    return picked(padded, function(1 + positions(a), k))


def _reshaped(function: Function, a: Any, *args: Any, **kwargs: Any) -> Symbolic:
    a = asarray(a)
    return Symbolic(a.column, function(outline(a.shape), *args, **kwargs).shape, a.dtype)


reshape, squeeze = partial(_reshaped, np.reshape), partial(_reshaped, np.squeeze)
expand_dims = partial(_reshaped, np.expand_dims)


def ravel(a: Any) -> Symbolic:
    return reshape(a, -1)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Symbolic:
    a = asarray(a)
    shape = outline(a.shape).transpose(axes).shape
    axes = range(a.ndim)[::-1] if axes is None else [axis % a.ndim for axis in axes]
    moved = [axis for axis in axes if a.shape[axis] != 1]
    kept = sorted(moved)
    if moved == kept or not a.size:
        return Symbolic(a.column, shape, a.dtype)
    turn = kept.index(moved[0])
    if moved == kept[turn:] + kept[:turn]:  # it is a matrix's transpose
        rows = math.prod(a.shape[moved[0] :])
        return Symbolic(casadi.reshape(a.column, rows, -1).T, shape, a.dtype)
    return picked(a, positions(a).transpose(axes))


def _permuted(function: Function, a: Any, *args: Any, **kwargs: Any) -> Symbolic:
    a = asarray(a)
    return transpose(a, function(outline(tuple(range(a.ndim))), *args, **kwargs).shape)


moveaxis, swapaxes = partial(_permuted, np.moveaxis), partial(_permuted, np.swapaxes)


def broadcast_to(a: Any, shape: Any) -> Symbolic:
    a = asarray(a)
    shape = np.broadcast_to(outline(a.shape), shape).shape
    if a.size == 1 or 0 in shape:
        entries = casadi.repmat(a.column, 1, math.prod(shape)) if 0 not in shape else MX(0, 1)
        return Symbolic(entries, shape, a.dtype)
    entries, own = a.column, (1,) * (len(shape) - a.ndim) + a.shape
    for axis, (length, wanted) in enumerate(zip(own, shape, strict=True)):
        if length != wanted:
            rows = casadi.reshape(entries, -1, math.prod(shape[:axis])).T
            entries = casadi.repmat(rows, 1, wanted).T
    return Symbolic(entries, shape, a.dtype)


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Symbolic:
    if axis is None:
        return concatenate([ravel(each) for each in arrays])
    parts = [moveaxis(each, axis, 0) for each in arrays]
    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError("the arrays' shapes differ in an axis that they are not joined along")
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    dtype = np.result_type(*(part.dtype for part in parts))
    return moveaxis(Symbolic(casadi.vcat([part.column for part in parts]), shape, dtype), 0, axis)


def stack(arrays: Sequence[Any], axis: int = 0) -> Symbolic:
    return concatenate([expand_dims(each, axis) for each in arrays], axis)


def hstack(arrays: Sequence[Any]) -> Symbolic:
    parts = [_reshaped(np.atleast_1d, each) for each in arrays]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Sequence[Any]) -> Symbolic:
    return concatenate([_reshaped(np.atleast_2d, each) for each in arrays])


def pieces(a: Symbolic, lengths: Sequence[int]) -> list[Symbolic]:
    """Along the first axis. They share one node, whose derivative only joins them again."""
    row = math.prod(a.shape[1:])
    ends = [row * end for end in itertools.accumulate(lengths, initial=0)]
    parts = zip(casadi.vertsplit(a.column, ends), lengths, strict=True)
    return [Symbolic(part, (length, *a.shape[1:]), a.dtype) for part, length in parts]


def unstack(x: Any, *, axis: int = 0) -> tuple[Symbolic, ...]:
    x = moveaxis(x, axis, 0)
    return tuple(reshape(piece, x.shape[1:]) for piece in pieces(x, [1] * len(x)))


MEMBERS: dict[str, Function] = {
    **{name: partial(_rearranged, getattr(np, name)) for name in REARRANGING},
    **{name: partial(_rearranged_with_zeros, getattr(np, name)) for name in REARRANGING_WITH_ZEROS},
    "fft.fftshift": partial(_rearranged, np.fft.fftshift),
    "fft.ifftshift": partial(_rearranged, np.fft.ifftshift),
    "reshape": reshape,
    "squeeze": squeeze,
    "expand_dims": expand_dims,
    "ravel": ravel,
    "transpose": transpose,
    "moveaxis": moveaxis,
    "swapaxes": swapaxes,
    "broadcast_to": broadcast_to,
    "concatenate": concatenate,
    "stack": stack,
    "hstack": hstack,
    "vstack": vstack,
    "unstack": unstack,
}
