"""`xp` functions in terms of others, for a framework that lacks them or their derivative."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace

DERIVED: dict[str, Function] = {}  # each takes xp first


def _as(name: str) -> Callable[[Function], Function]:
    return lambda function: DERIVED.setdefault(name, function)


def _along(axis: int, ndim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % ndim), index)


@_as("hypot")
def _hypot(xp: Namespace, x1: Array, x2: Array) -> Array:
    """Scaled, so that no square overflows."""
    scale = xp.stop_gradient(xp.maximum(xp.abs(x1), xp.abs(x2)))
    scale = xp.where((scale > 0) & (scale < math.inf), scale, xp.ones_like(scale))
    return scale * xp.sqrt(xp.square(x1 / scale) + xp.square(x2 / scale))


@_as("copysign")
def _copysign(xp: Namespace, x1: Array, x2: Array) -> Array:
    is_negative = xp.arctan2(xp.stop_gradient(x2), -1.0) < 0  # as -0.0 is
    return xp.where(is_negative, -xp.abs(x1), xp.abs(x1))


@_as("softmax")
def _softmax(xp: Namespace, x: Array, axis: Any = None) -> Array:
    return xp.exp(xp.log_softmax(x, axis))


@_as("log_softmax")
def _log_softmax(xp: Namespace, x: Array, axis: Any = None) -> Array:
    return x - xp.logsumexp(x, axis=axis, keepdims=True)


@_as("xlogy")
def _xlogy(xp: Namespace, x: Array, y: Array) -> Array:
    return x * xp.log(xp.where((x == 0) & (y == 0), 1.0, y))


@_as("ndtr")
def _ndtr(xp: Namespace, x: Array) -> Array:
    return xp.erfc(-x / math.sqrt(2)) / 2


@_as("cumprod")
def _cumprod(xp: Namespace, a: Array, axis: int | None = None) -> Array:
    """By doubling, which unlike exp(cumsum(log)) holds at zero and for negative numbers."""
    if axis is None:
        a, axis = xp.ravel(a), 0
    if a.dtype == xp.bool:
        a = 1 * a  # NumPy's result is of integers
    reach = 1
    while reach < a.shape[axis]:
        done, rest, earlier = (
            a[_along(axis, a.ndim, part)]
            for part in (slice(reach), slice(reach, None), slice(-reach))
        )
        a, reach = xp.concatenate([done, rest * earlier], axis), 2 * reach
    return a


def _cumulative(name: str, start: str) -> Function:
    def run(
        xp: Namespace, x: Array, *, axis: int | None = None, include_initial: bool = False
    ) -> Array:
        axis = axis or 0
        result = getattr(xp, name)(x, axis)
        if not include_initial:
            return result
        first = getattr(xp, start)(x[_along(axis, x.ndim, slice(1))])
        return xp.concatenate([first, result], axis)

    return run


DERIVED["cumulative_sum"] = _cumulative("cumsum", "zeros_like")
DERIVED["cumulative_prod"] = _cumulative("cumprod", "ones_like")


@_as("matrix_transpose")
def _matrix_transpose(xp: Namespace, x: Array) -> Array:
    return xp.swapaxes(x, -1, -2)


@_as("unstack")
def _unstack(xp: Namespace, x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(x[_along(axis, x.ndim, at)] for at in range(x.shape[axis]))


@_as("split")
def _split(xp: Namespace, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts, length = indices_or_sections, ary.shape[axis]
    if isinstance(cuts, int):
        if length % cuts:
            raise ValueError("array split does not result in an equal division")
        cuts = range(length // cuts, length, length // cuts)
    bounds = zip([0, *cuts], [*cuts, length], strict=True)
    return [ary[_along(axis, ary.ndim, slice(*each))] for each in bounds]


@_as("broadcast_arrays")
def _broadcast_arrays(xp: Namespace, *arrays: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*(tuple(array.shape) for array in arrays))
    return tuple(xp.broadcast_to(array, shape) for array in arrays)


@_as("meshgrid")
def _meshgrid(xp: Namespace, *xi: Array, indexing: str = "xy") -> tuple[Array, ...]:
    axes = [*range(len(xi))]
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if each == axis else 1 for each in range(len(xi))] for axis in axes]
    return tuple(xp.broadcast_arrays(*map(xp.reshape, xi, map(tuple, shapes))))


@_as("diagonal")
def _diagonal(xp: Namespace, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    axis1, axis2 = axis1 % a.ndim, axis2 % a.ndim
    a = xp.moveaxis(a, axis1, -1)
    a = xp.moveaxis(a, axis2 - 1 if axis2 > axis1 else axis2, -1)
    row, column = max(-offset, 0), max(offset, 0)
    steps = xp.arange(min(a.shape[-2] - row, a.shape[-1] - column))
    return a[..., steps + row, steps + column]


@_as("update_slice")
def _update_slice(xp: Namespace, x: Array, window: Array, starts: Any) -> Array:
    """For translations: x with the window put at those starts, at which it lies wholly inside."""
    is_inside = None
    for axis, start in enumerate(starts):
        length, size = x.shape[axis], window.shape[axis]
        if size == length:
            continue
        offsets = xp.arange(length) - start
        is_near = (
            xp.equal(offsets, 0) if size == 1 else xp.logical_and(offsets >= 0, offsets < size)
        )
        if size > 1:
            window = xp.take(window, xp.where(is_near, offsets, 0), axis)
        is_near = xp.reshape(is_near, (length,) + (1,) * (x.ndim - axis - 1))
        is_inside = is_near if is_inside is None else xp.logical_and(is_inside, is_near)
    return window if is_inside is None else xp.where(is_inside, window, x)


@_as("vecdot")
def _vecdot(xp: Namespace, x1: Array, x2: Array, *, axis: int = -1) -> Array:
    return xp.sum(xp.conj(x1) * x2, axis=axis)


@_as("cross")
def _cross(xp: Namespace, a: Array, b: Array, *, axis: int = -1) -> Array:
    return xp.roll(a * xp.roll(b, -1, axis) - xp.roll(a, -1, axis) * b, -1, axis)


@_as("linalg.diagonal")
def _last_diagonal(xp: Namespace, x: Array, *, offset: int = 0) -> Array:
    return xp.diagonal(x, offset, -2, -1)


@_as("linalg.trace")
def _last_trace(xp: Namespace, x: Array, *, offset: int = 0) -> Array:
    return xp.sum(xp.linalg.diagonal(x, offset=offset), axis=-1)


@_as("linalg.vector_norm")
def _vector_norm(
    xp: Namespace, x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Array:
    if ord in (math.inf, -math.inf):
        return (xp.max if ord > 0 else xp.min)(xp.abs(x), axis=axis, keepdims=keepdims)
    return xp.sum(xp.abs(x) ** ord, axis=axis, keepdims=keepdims) ** (1 / ord)


@_as("linalg.matrix_norm")
def _matrix_norm(xp: Namespace, x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return xp.linalg.norm(x, ord, (-2, -1), keepdims)


@_as("linalg.matrix_power")
def _matrix_power(xp: Namespace, a: Array, n: int) -> Array:
    if n < 0:
        a, n = xp.linalg.inv(a), -n
    if n < 2:
        return a if n else xp.eye(a.shape[-1]) + xp.zeros_like(a)
    half = _matrix_power(xp, a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@_as("linalg.eigvalsh")
def _eigvalsh(xp: Namespace, a: Array) -> Array:
    return xp.linalg.eigh(a)[0]


@_as("linalg.svdvals")
def _svdvals(xp: Namespace, x: Array) -> Array:
    return xp.linalg.svd(x, full_matrices=False)[1]
