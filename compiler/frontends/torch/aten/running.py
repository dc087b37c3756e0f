"""Running sums, products and extremes along an axis."""

import math
from collections.abc import Callable
from functools import partial

from gradmark.compiler.arrays import cumulative, dtypes, indexing, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import cast
from gradmark.compiler.frontends.torch.aten.axes import axis_of
from gradmark.compiler.frontends.torch.aten.reductions import accumulated
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import sloped, where

Running = Callable[[Tensor, int], Tensor]


def _totals(running: Running, x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    terms = accumulated(x, dtype)
    return cast(running(terms, axis_of(dim, x.ndim)), terms.dtype) if x.ndim else terms


def _extremes(running: Running, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """And their positions. Of a tie, the latest gets the gradient."""
    if not x.ndim:
        return x, cast(0, dtypes.INT64)
    axis = axis_of(dim, x.ndim)
    is_record = (x == running(held(x), axis)) | (x != x)
    positions = cumulative.cummax(where(is_record, _places(x, axis), 0), axis)
    return indexing.take_along_axis(x, positions, axis), positions


@aten("logcumsumexp", layout="row-major")
def log_cumulative_sum_exp(x: Tensor, dim: int) -> Tensor:
    """A slope is a sum of terms exp(x - result), and so is NaN where one of those is."""
    if not x.ndim:
        return x
    axis = axis_of(dim, x.ndim)
    peak = tensors.reduce("max", held(x), axis, keepdims=True)
    places = _places(x, axis)
    first = tensors.reduce("min", where(x == -math.inf, x.shape[axis], places), axis, keepdims=True)
    has_no_slope = (peak != peak) | (x == math.inf) | (places < first)
    spoilt = sloped(x, (x, where(has_no_slope, cast(math.nan, x.dtype), 1)))
    return cumulative.cumlogsumexp(spoilt, axis)


def _places(x: Tensor, axis: int) -> Tensor:
    return tensors.placed(tensors.iota(x.shape[axis]), x.shape, [axis])


aten("cumsum", layout="row-major")(partial(_totals, cumulative.cumsum))
aten("cumprod", layout="row-major")(partial(_totals, cumulative.cumprod))
aten("cummax", layout="row-major")(partial(_extremes, cumulative.cummax))
aten("cummin", layout="row-major")(partial(_extremes, cumulative.cummin))
