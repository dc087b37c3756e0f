"""Sums, extremes, moments and norms."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import calls, dtypes, functions, indexing, refusals, tensors, whole
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply, cast, reduce
from gradmark.compiler.frontends.torch.aten import arithmetic
from gradmark.compiler.frontends.torch.aten.axes import Dims, axes_of, axis_of, count_along
from gradmark.compiler.frontends.torch.aten.promotion import as_float
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, sign, sloped, where


def accumulated(x: Tensor, dtype: DType | None) -> Tensor:
    """In the dtype of a sum or a product of it."""
    return cast(x, dtype or (x.dtype if x.kind == "float" else dtypes.INT64))


@aten("sum")
def total(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    terms = accumulated(x, dtype)
    return cast(reduce("sum", terms, axes_of(x, dim), keepdim), terms.dtype)


@aten("nansum")
def total_of_numbers(x: Tensor, *options: Any, **keywords: Any) -> Tensor:
    return total(select(x != x, cast(0, x.dtype), x), *options, **keywords)


@aten("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    if (dtype or x.dtype).kind != "f":
        raise RuntimeError(f"mean() needs floats, and has got {dtype or x.dtype}")
    return apply("divide", total(x, dim, keepdim, dtype), count_along(x, axes_of(x, dim)))


@aten("prod")
def product(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    factors = accumulated(x, dtype)
    return cast(functions.prod(factors, axes_of(x, dim), keepdim), factors.dtype)


@aten("trace")
def trace(x: Tensor) -> Tensor:
    return total(tensors.view(x, [min(x.shape)], [(0, 0, 1), (0, 0, 1)]))


@aten("count_nonzero")
def count_nonzero(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return total(cast(x, dtypes.BOOL), dim, keepdim)


@aten("any")
def any_of(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    found = x != 0 if dim == [] else count_nonzero(x, dim, keepdim) > 0
    return cast(found, x.dtype if x.dtype.kind == "u" else dtypes.BOOL)


@aten("all")
def all_of(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return cast(~any_of(x == 0, dim, keepdim), x.dtype if x.dtype.kind == "u" else dtypes.BOOL)


@aten("logsumexp")
def log_sum_exp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    if not x.size:
        return apply("log", total(as_float(x), dim, keepdim))
    found: Tensor = functions.logsumexp(as_float(x), axes_of(x, dim), keepdim)
    return found


def _shared_extreme(op: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Ties share the gradient. If the extreme is NaN, so is the gradient of all its rivals."""
    axes = axes_of(x, dim)
    value = reduce(op, held(x), axes, keepdim)
    if not x.moves:
        return value
    wins = cast(x == reduce(op, held(x), axes, keepdims=True), x.dtype)
    return ruled(value, total(x * wins, axes, keepdim) / total(wins, axes, keepdim))


def _position(op: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first of the extremes, or of the NaNs."""
    if not x.ndim:
        return cast(0, dtypes.INT64)
    axis = None if dim is None else axis_of(dim, x.ndim)
    return functions.arg_extreme(op, held(x), axis, keepdim)


def _extreme(op: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Along an axis, only the first of a tie gets the gradient. Over all entries, they share it."""
    if dim is None:
        value = reduce(op, held(x))
        wins = (x == value) | (x != x)
        return ruled(value, total(select(wins, x, 0)) / total(wins, dtype=x.dtype))
    if not x.ndim:
        return x, _position(op, x)
    axis, positions = axis_of(dim, x.ndim), _position(op, x, dim, keepdim=True)
    values = indexing.take_along_axis(x, positions, axis)
    if keepdim:
        return values, positions
    return tensors.along(values, axis, 0), tensors.along(positions, axis, 0)


for _op in ("max", "min"):
    aten(_op)(partial(_extreme, _op))
    aten(f"a{_op}")(partial(_shared_extreme, _op))
    aten(f"arg{_op}")(partial(_position, _op))


def _whole_variance(
    x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> Tensor:
    return whole.reduction(
        "var", x, axes_of(x, dim), keepdim, ddof=1 if correction is None else correction
    )


@aten("var")
@calls.kept_as(_whole_variance)
def variance(x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    """It is measured from the first entry, so that equal entries give exactly zero."""
    axes = axes_of(x, dim)
    shifted = x
    if x.size:
        first = tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))
        shifted = x - held(x[first])
    gaps = shifted - held(mean(shifted, axes, keepdim=True))  # whose own gradient adds up to zero
    freedom = count_along(x, axes) - (1 if correction is None else correction)
    return total(gaps * gaps, axes, keepdim) / max(freedom, 0)


@aten("std")
def deviation(x: Tensor, dim: Dims = None, **options: Any) -> Tensor:
    return root(variance(x, dim, **options))


def _guarded_root(square: Tensor) -> Tensor:
    if not square.moves:
        return apply("sqrt", square)
    return select(square == 0, 0, apply("sqrt", select(square == 0, 1, square)))


@calls.kept_as(_guarded_root)
def root(square: Tensor) -> Tensor:
    """Its slope at zero is zero."""
    value = apply("sqrt", square)
    return sloped(value, (square, where(value == 0, 0, 0.5 / value)))


@aten("var_mean")
def variance_and_mean(x: Tensor, dim: Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
    return variance(x, dim, **options), mean(x, dim, options.get("keepdim", False))


@aten("std_mean")
def deviation_and_mean(x: Tensor, dim: Dims = None, **options: Any) -> tuple[Tensor, Tensor]:
    return deviation(x, dim, **options), mean(x, dim, options.get("keepdim", False))


@aten("linalg_vector_norm", "norm")
def norm(
    x: Tensor, order: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """Its slope at zero is zero, whatever the order."""
    x, axes, p = cast(x, dtype or x.dtype), axes_of(x, dim), 2 if order is None else order
    if p == 0:
        return total(x != 0, axes, keepdim, x.dtype)
    if p == 1:
        return total(arithmetic.absolute(x), axes, keepdim)
    if p == 2:
        return root(total(x * x, axes, keepdim))
    sizes = abs(held(x))
    if abs(p) == math.inf:
        op = "max" if p > 0 else "min"
        wins = cast((sizes == reduce(op, sizes, axes, keepdims=True)) | (x != x), x.dtype)
        linear = total(x * (sign(x) * wins), axes, keepdim) / total(wins, axes, keepdim)
        return ruled(reduce(op, sizes, axes, keepdim), linear)
    value = functions.power(total(functions.power(sizes, p), axes, keepdim), 1 / p)
    slopes = sign(x) * where(x == 0, 0, functions.power(sizes, p - 1))
    scale = functions.power(value, 1 - p)
    linear = total(x * held(slopes), axes, keepdim)
    return sloped(value, (linear, where(value == 0, 0, scale) if p > 1 else scale))


@aten("dist")
def distance(a: Tensor, b: Tensor, p: Any = 2) -> Tensor:
    return norm(arithmetic.subtract(a, b), p)


@aten("_cdist_forward", "_euclidean_dist", layout="row-major")
def distances(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    """From the differences, which are more exact than the products that PyTorch may take."""
    gaps = a[..., :, None, :] - b[..., None, :, :]
    if p == 1:  # unlike the norm's, this slope is NaN at a NaN
        return total(sloped(abs(gaps), (gaps, functions.sign(gaps))), -1)
    if p == math.inf:
        refusals.refuse("distances with p=inf")
    return norm(gaps, p, -1)


@aten("_pdist_forward")
def pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(int(x.shape[0]), 1)
    return distances(x[first, None], x[second, None], p)[:, 0, 0]
