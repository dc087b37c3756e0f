"""JAX's products, factorisations and triangular solves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradmark.compiler.arrays import (
    control,
    dtypes,
    functions,
    indexing,
    linalg,
    products,
    refusals,
    tensors,
)
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import cast, iota


def _dot(a: Tensor, b: Tensor, dimension_numbers: Any, out_dtype: Any, **_: Any) -> Tensor:
    (summed, their_summed), (batch, their_batch) = dimension_numbers
    same = dict(zip([*their_summed, *their_batch], [*summed, *batch], strict=True))
    labels = [[*range(a.ndim)], [same.get(at, a.ndim + at) for at in range(b.ndim)]]
    kept = [*batch, *(it for own in labels for it in own if it not in same.values())]
    return products.contract([cast(a, out_dtype), cast(b, out_dtype)], labels, kept)


def triangular_solve(
    solve: Callable[[Tensor, Tensor, bool, bool], Tensor],
    a: Tensor,
    b: Tensor,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Tensor:
    """By a `solve` that has its matrix on the left, and not transposed."""
    if transpose_a == left_side:  # x @ a == b is a.mT @ x.mT == b.mT
        a, lower = a.mT, not lower
    x = solve(a, b if left_side else b.mT, lower, unit_diagonal)
    return x if left_side else x.mT


def _lu(a: Tensor, **_: Any) -> list[Tensor]:
    if a.shape[-2] != a.shape[-1]:
        refusals.refuse("the LU factors of a matrix that is not square")
    factors, order = linalg.lu(a)
    return [factors, _pivots(cast(order, dtypes.INT64)), order]


def _pivots(order: Tensor) -> Tensor:
    """The row that LAPACK swaps with each in turn, to bring them into that order.

    A row that is wanted from further up has been swapped away, so it is followed to where it went.
    """
    length = order.shape[-1]

    def follow(step: Tensor, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        [rows] = states
        return [where(rows < iota(length), indexing.take_along_axis(order, rows), rows)], []

    return control.scan(follow, [order], length)[0][0]


def _pivots_to_permutation(pivots: Tensor, out: Any, **_: Any) -> Tensor:
    positions = tensors.broadcast_to(iota(out[-1]), out)

    def swap(step: Tensor, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        given = cast(indexing.take(pivots, step, -1)[..., None], dtypes.INT64)
        other = functions.clip(where(given < 0, given + out[-1], given), 0, out[-1] - 1)
        is_inside = (given >= -out[-1]) & (given < out[-1])
        sources = where(positions == step, other, positions)
        sources = where((positions == other) & is_inside, step, sources)
        return [indexing.take_along_axis(states[0], sources)], []

    return control.scan(swap, [positions], pivots.shape[-1])[0][0]


RULES: dict[str, Callable[..., Any]] = {
    "dot_general": _dot,
    "cholesky": lambda a, **_: linalg.cholesky(a),
    "triangular_solve": partial(triangular_solve, linalg.solve_triangular),
    "lu": _lu,
    "lu_pivots_to_permutation": _pivots_to_permutation,
}
