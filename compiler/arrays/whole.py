"""The operations that both front ends keep whole for a translation, each as its call of `xp`."""

import math
from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import dtypes, symbolic, tensors
from gradmark.compiler.arrays.calls import call, call_for_several, like
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, as_tensor, broadcast_to, cast

Axes = Sequence[int]


def element_wise(function: str, *values: Any, **keywords: Any) -> Tensor:
    """Its result has the dtype that its operands are promoted to."""
    dtype = tensors.common_dtype(*values)
    operands = [cast(each, dtype) for each in values]
    shape = symbolic.broadcast_shapes(*(x.shape for x in operands))
    return call(function, (shape, dtype), *(broadcast_to(x, shape) for x in operands), **keywords)


def held(x: Any) -> Any:
    return apply("stop_gradient", x) if isinstance(x, Tensor) and x.moves else x


def masked(x: Tensor, is_kept: Tensor) -> Tensor:
    """A product would make NaN of an infinity that is left out, and a translation computes it."""
    return apply("where", is_kept, x, 0)


def power(x: Tensor, exponent: float) -> Tensor:
    """Of floats. A whole exponent is given as an int, which a framework may multiply out."""
    if exponent == 0:
        return broadcast_to(cast(1, x.dtype), x.shape)
    if exponent == 1:
        return x
    return call("power", like(x), x, int(exponent) if exponent % 1 == 0 else exponent)


def x_log_y(x: Tensor, y: Tensor) -> Tensor:
    """It is zero where x is."""
    return x * apply("log", apply("select", (x == 0) & (y <= 0), 1, y))


def x_log_one_plus_y(x: Tensor, y: Tensor) -> Tensor:
    return x * apply("log1p", apply("select", (x == 0) & (y <= -1), 0, y))


def reduction(function: str, x: Tensor, axes: Axes, keepdims: bool, **keywords: Any) -> Tensor:
    shape = [1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at not in axes]
    if len(axes) < x.ndim:
        keywords["axis"] = _as_written(axes)
    if keepdims:
        keywords["keepdims"] = True
    return call(function, (shape, x.dtype), x, **keywords)


def along(function: str, x: Tensor, axes: Axes) -> Tensor:
    """Of a function whose result has the shape of x, as a softmax or a running sum has."""
    return call(function, like(x), x, axis=_as_written(axes))


def _as_written(axes: Axes) -> int | tuple[int, ...]:
    return int(axes[0]) if len(axes) == 1 else tuple(map(int, axes))


def position(op: str, a: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first of the greatest entries if `op` is max, and of the least if it is min."""
    axes = tensors.axes_of(axis, a.ndim)
    rest = [n for at, n in enumerate(a.shape) if at not in axes]
    found = call(f"arg{op}", (rest, dtypes.INT64), held(a), axis=axis)
    if not keepdims:
        return found
    return found.reshape([1 if at in axes else n for at, n in enumerate(a.shape)])


def sorting_order(x: Tensor, axis: int) -> Tensor:
    """Ties keep their order, and NaNs come last."""
    return call("stable_argsort", (x.shape, dtypes.INT64), held(x), axis=axis)


def top_positions(x: Tensor, count: int) -> Tensor:
    """Of the greatest entries along the last axis, in their order. The first of a tie wins."""
    return call("top_positions", ((*x.shape[:-1], count), dtypes.INT64), held(x), count)


def scatter_extreme(
    op: str, x: Tensor, indices: Sequence[Tensor], values: Tensor, is_kept: Tensor | None = None
) -> Tensor:
    """As `updates.scatter`, of floats that have no gradient. `op` is maximum or minimum."""
    if op == "minimum":
        return -scatter_extreme("maximum", -x, indices, -values, is_kept)
    if is_kept is not None:
        values = apply("select", is_kept, values, -math.inf)
    places = tensors.gather(tensors.iota(x.size).reshape(x.shape), indices)
    target, places, values = (each.reshape(each.size) for each in (x, places, values))
    return call("scatter_max", like(target), target, places, values).reshape(x.shape)


def triangle(x: Tensor, is_lower: bool, offset: int = 0) -> Tensor:
    return call("tril" if is_lower else "triu", like(x), x, offset)


def mirrored(a: Tensor, is_lower: bool) -> Tensor:
    """The symmetric matrix that one triangle stands for. Its gradient is symmetric too.

    Frameworks differ in which triangle their factorisations read and give a gradient to. Of this
    matrix, they all agree.
    """
    doubled = a + triangle(held(a) - held(a).mT, is_lower)
    return apply("divide", doubled + doubled.mT, 2)


def cholesky(symmetric: Tensor) -> Tensor:
    return call("linalg.cholesky", like(symmetric), symmetric)


def solve(a: Tensor, b: Tensor) -> Tensor:
    """The matrices x of `a @ x == b`."""
    a, b = _with_equal_stacks(a, b)
    return call("linalg.solve", like(b), a, b)


def solve_triangular(a: Tensor, b: Tensor, is_lower: bool, has_unit_diagonal: bool) -> Tensor:
    if has_unit_diagonal:
        positions = tensors.iota(a.shape[-1])
        a = apply("select", positions == positions[:, None], 1, a)
    a, b = _with_equal_stacks(a, b)
    return call("linalg.solve_triangular", like(b), a, b, lower=is_lower)


def _with_equal_stacks(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    stack = symbolic.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return broadcast_to(a, (*stack, *a.shape[-2:])), broadcast_to(b, (*stack, *b.shape[-2:]))


def inv(a: Tensor) -> Tensor:
    return call("linalg.inv", like(a), a)


def det(a: Tensor) -> Tensor:
    return call("linalg.det", (a.shape[:-2], a.dtype), a)


def slogdet(a: Tensor) -> list[Tensor]:
    sign, size = call_for_several("linalg.slogdet", [(a.shape[:-2], a.dtype)] * 2, a)
    return [held(sign), size]


def eigh(symmetric: Tensor) -> list[Tensor]:
    """The eigenvalues, and the eigenvectors."""
    results = [(symmetric.shape[:-1], symmetric.dtype), like(symmetric)]
    return call_for_several("linalg.eigh", results, symmetric)


def svd(a: Tensor, full_matrices: bool) -> list[Tensor]:
    *stack, rows, columns = a.shape
    rank = min(rows, columns)
    left, right = (rows, columns) if full_matrices else (rank, rank)
    results = [((*stack, *it), a.dtype) for it in ((rows, left), (rank,), (right, columns))]
    return call_for_several("linalg.svd", results, a, full_matrices=left != right)


def singular_values(a: Tensor) -> Tensor:
    return call("linalg.svdvals", ((*a.shape[:-2], min(a.shape[-2:])), a.dtype), a)


def qr(a: Tensor) -> list[Tensor]:
    """The reduced factors."""
    *stack, rows, columns = a.shape
    rank = min(rows, columns)
    results = [((*stack, rows, rank), a.dtype), ((*stack, rank, columns), a.dtype)]
    return call_for_several("linalg.qr", results, a)


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The axes of x are the batch, the channels and then those of space."""
    padded = [n + before + after for n, (before, after) in zip(x.shape[2:], padding, strict=True)]
    reach = [(n - 1) * gap + 1 for n, gap in zip(kernel.shape[2:], dilation, strict=True)]
    shape = (x.shape[0], kernel.shape[0], *_window_counts(padded, reach, strides))
    options = {"strides": strides, "padding": padding, "dilation": dilation, "groups": groups}
    return call("convolve", (shape, x.dtype), x, kernel, **options)


def pool(
    function: str,
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    fill: float,
) -> Tensor:
    """`function` is max_pool or average_pool. The axes are as a convolution's."""
    for axis, (before, after) in enumerate(padding, 2):
        x = tensors.padded(x, as_tensor(fill), axis, before, after)
    shape = (*x.shape[:2], *_window_counts(x.shape[2:], window, strides))
    return call(function, (shape, x.dtype), x, window=window, strides=strides)


def _window_counts(lengths: Sequence[int], window: Sequence[int], strides: Sequence[int]) -> Any:
    triples = zip(lengths, window, strides, strict=True)
    return [(length - size) // stride + 1 for length, size, stride in triples]
