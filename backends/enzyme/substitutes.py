"""Primitives for which Enzyme has no derivative, computed by others for which it has."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from gradmark.problems.definition import Function
from gradmark.problems.types import Array

MAX_UNROLLED_ROWS = 8


def _over_rows(step: Function, start: Any, count: int, reverse: bool = False) -> tuple[Any, Array]:
    """A scan over the rows' numbers. A small matrix gets straight code, with constant indices."""
    if count > MAX_UNROLLED_ROWS:
        return jax.lax.scan(step, start, jnp.arange(count), reverse=reverse)
    made = {}
    for row in sorted(range(count), reverse=reverse):
        start, made[row] = step(start, row)
    return start, jnp.stack([made[row] for row in range(count)])


def _line(matrix: Array, at: Any, axis: int) -> Array:
    if isinstance(at, int):
        return jax.lax.index_in_dim(matrix, at, axis, keepdims=False)
    return jax.lax.dynamic_index_in_dim(matrix, at, axis, keepdims=False)


def cholesky(matrix: Array) -> Array:
    count = matrix.shape[-1]

    def eliminate(rest: Array, at: Any) -> tuple[Array, Array]:
        column = _line(rest, at, -1)
        root = jnp.sqrt(_line(column, at, -1))
        column = jnp.where(jnp.arange(count) >= at, column / root[..., None], 0)
        return rest - column[..., :, None] * column[..., None, :].conj(), column

    return jnp.moveaxis(_over_rows(eliminate, matrix, count)[1], 0, -1)


def triangular_solve(
    matrix: Array,
    given: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    matrix = matrix.conj() if conjugate_a else matrix
    if transpose_a == left_side:  # x·A = b is Aᵀ·xᵀ = bᵀ
        matrix, lower = matrix.mT, not lower
    count = matrix.shape[-1]
    beside_diagonal = jnp.tril(matrix, -1) if lower else jnp.triu(matrix, 1)

    def substitute(rest: Array, at: Any) -> tuple[Array, Array]:
        row = _line(rest, at, -2)
        if not unit_diagonal:
            row = row / _line(_line(matrix, at, -1), at, -1)[..., None]
        return rest - _line(beside_diagonal, at, -1)[..., :, None] * row[..., None, :], row

    _, rows = _over_rows(substitute, given if left_side else given.mT, count, reverse=not lower)
    return jnp.moveaxis(rows, 0, -2 if left_side else -1)


def lu(matrix: Array) -> tuple[Array, Array, Array]:
    """LAPACK chooses the pivots, and the rows are then eliminated in that order."""
    _, pivots, order = jax.lax.linalg.lu(stop_gradient(matrix))
    rows, columns = map(jnp.arange, matrix.shape[-2:])

    def eliminate(rest: Array, at: Any) -> tuple[Array, Array]:
        row = _line(rest, at, -2)
        pivot = _line(row, at, -1)
        ratios = _line(rest, at, -1) / jnp.where(pivot == 0, 1, pivot)[..., None]
        update = ratios[..., :, None] * jnp.where(columns > at, row, 0)[..., None, :]
        below = jnp.where(columns == at, ratios[..., :, None], rest - update)
        return jnp.where(rows[:, None] > at, below, rest), pivot

    ordered = jnp.take_along_axis(matrix, order[..., None], axis=-2)
    return _over_rows(eliminate, ordered, pivots.shape[-1])[0], pivots, order


def sort(*operands: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    positions = jax.lax.broadcasted_iota(int, operands[0].shape, dimension)
    keys = stop_gradient(operands[:num_keys])
    order = jax.lax.sort((*keys, positions), dimension, is_stable, num_keys)[-1]
    return [jnp.take_along_axis(it, order, dimension) for it in operands]


def top_k(x: Array, *, k: int, axis: int) -> tuple[Array, Array]:
    _, positions = jax.lax.top_k(stop_gradient(x), k, axis=axis)
    return jnp.take_along_axis(x, positions, axis), positions


def product(x: Array, *, axes: tuple[int, ...]) -> Array:
    """By halves. Enzyme divides the product by each entry, which may be zero."""
    rows = jax.lax.collapse(jnp.moveaxis(x, axes, range(len(axes))), 0, len(axes))
    if not len(rows):
        return jnp.ones(rows.shape[1:], x.dtype)
    while half := len(rows) // 2:
        rows = jnp.concatenate([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows[0]


def _cumulative(combine: Function) -> Function:
    return lambda x, axis, reverse: jax.lax.associative_scan(combine, x, reverse, axis)


BY_PRIMITIVE: dict[str, Function] = {
    "cholesky": cholesky,
    "triangular_solve": triangular_solve,
    "lu": lu,
    "top_k": top_k,
    "tan": lambda x, accuracy: jnp.sin(x) / jnp.cos(x),
    "cumprod": _cumulative(jnp.multiply),
    "cummax": _cumulative(jnp.maximum),
    "cummin": _cumulative(jnp.minimum),
    "cumlogsumexp": _cumulative(jnp.logaddexp),
    # Enzyme has derivatives for these, which are wrong or do not compile.
    "sort": sort,
    "reduce_prod": product,
    "atanh": lambda x: (jnp.log1p(x) - jnp.log1p(-x)) / 2,
    "acosh": lambda x: jnp.log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1)),
}
