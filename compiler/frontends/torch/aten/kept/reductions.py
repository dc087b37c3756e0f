"""The operations along an axis: reductions, running sums, sorts and shifts."""

import math
from functools import partial
from typing import Any

from gradmark.compiler.arrays import calls, cumulative, dtypes, functions, indexing, tensors, whole
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import cast, reduce
from gradmark.compiler.frontends.torch import constants
from gradmark.compiler.frontends.torch.aten.axes import Dims, axes_of, axis_of
from gradmark.compiler.frontends.torch.aten.promotion import as_float
from gradmark.compiler.frontends.torch.aten.reductions import accumulated, root, total
from gradmark.compiler.frontends.torch.aten.registry import kept
from gradmark.compiler.frontends.torch.aten.slopes import select


@kept("prod")
def product(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Any:
    x = accumulated(x, dtype)
    if not x.ndim or x.kind != "float":
        return NotImplemented
    return whole.reduction("prod", x, axes_of(x, dim), keepdim)


@kept("logsumexp")
def log_sum_exp(x: Tensor, dim: Dims, keepdim: bool = False) -> Any:
    if not (x.ndim and x.size):
        return NotImplemented
    return whole.reduction("logsumexp", as_float(x), axes_of(x, dim), keepdim)


def _shared_extreme(op: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return reduce(op, x, axes_of(x, dim), keepdim)


def _extreme(op: str, x: Tensor, *along: Any, **options: Any) -> Any:
    return NotImplemented if along or options else reduce(op, x)


for _op in ("max", "min"):
    kept(_op)(partial(_extreme, _op))
    kept(f"a{_op}")(partial(_shared_extreme, _op))


def _logical(function: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    if x.kind != "bool" or dim == []:
        return NotImplemented
    return whole.reduction(function, x, axes_of(x, dim), keepdim) if x.ndim else x


for _function in ("any", "all"):
    kept(_function)(partial(_logical, _function))


@kept("linalg_vector_norm", "norm")
def norm(
    x: Tensor, order: Any = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Any:
    x, axes = cast(x, dtype or x.dtype), axes_of(x, dim)
    if order is not None and abs(order) == math.inf:
        return reduce("max" if order > 0 else "min", abs(x), axes, keepdim)
    if order is None or order <= 1 or order == 2:
        return NotImplemented
    powers = total(whole.power(abs(x), order), axes, keepdim)
    return select(powers == 0, 0, whole.power(select(powers == 0, 1, powers), 1 / order))


@kept("_euclidean_dist")
def euclidean_distances(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch comes here when it finds them by a product of matrices."""
    squares = total(a * a, -1)[..., :, None] + total(b * b, -1)[..., None, :] - 2 * (a @ b.mT)
    return root(select(squares < 0, 0, squares))


@kept("_cdist_forward")
def distances(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    gaps = a[..., :, None, :] - b[..., None, :, :]
    return total(abs(gaps), -1) if p == 1 else norm(gaps, p, -1)


def _running(function: str, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    terms = accumulated(x, dtype)
    if not x.ndim:
        return terms
    return cast(whole.along(function, tensors.widened(terms), [axis_of(dim, x.ndim)]), terms.dtype)


for _function in ("cumsum", "cumprod"):
    kept(_function)(partial(_running, _function))


@kept("logcumsumexp")
def log_cumulative_sum_exp(x: Tensor, dim: int) -> Tensor:
    return cumulative.cumlogsumexp(x, axis_of(dim, x.ndim)) if x.ndim else x


@kept("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """Ties keep their order in either direction, which an unstable sort may do too."""
    if not x.ndim or constants.is_constant(x):
        return NotImplemented
    axis, keys = axis_of(dim, x.ndim), whole.held(x)
    if descending:
        keys = -keys if x.kind == "float" else -1 - cast(x, dtypes.INT64)
    positions = whole.sorting_order(keys, axis)
    return indexing.take_along_axis(x, positions, axis), positions


@kept("topk")
def top(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    """PyTorch leaves open which of a tie it picks."""
    if not x.ndim or constants.is_constant(x):
        return NotImplemented
    rows = functions.moveaxis(x if largest else -x, dim, -1)
    positions = functions.moveaxis(whole.top_positions(rows, k), -1, dim)
    return indexing.take_along_axis(x, positions, dim), positions


@kept("searchsorted")
def search_sorted(
    ends: Tensor, x: Any, out_int32: bool = False, right: bool = False, **options: Any
) -> Any:
    is_plain = ends.ndim == 1 and options.get("sorter") is None and not out_int32
    if not (is_plain and isinstance(x, Tensor) and x.dtype == ends.dtype):
        return NotImplemented
    side = options.get("side") or ("right" if right else "left")
    operands = whole.held(ends), whole.held(x)
    return calls.call("searchsorted", (x.shape, dtypes.INT64), *operands, side=side)


@kept("bucketize")
def bucketize(x: Any, ends: Tensor, **options: Any) -> Any:
    return search_sorted(ends, x, **options)


@kept("roll")
def roll(x: Tensor, shifts: Any, dims: Any = ()) -> Any:
    if not dims:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        x = calls.call("roll", calls.like(x), x, shift, axis=axis_of(dim, x.ndim))
    return x
