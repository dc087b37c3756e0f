"""Factors, solves and determinants of stacks of square matrices, with their gradients.

A small matrix is written out, and a larger one goes to LAPACK. A matrix that is singular, or not
positive definite where it must be, gives NaNs or infinities, and no error.
"""

from typing import Any

import numpy as np

from gradmark.compiler.arrays import (
    dtypes,
    functions,
    indexing,
    refusals,
    routines,
    shaping,
    small_matrices,
    symbolic,
    tensors,
)
from gradmark.compiler.arrays.functions import above_diagonal, where
from gradmark.compiler.arrays.indexing import matrix_transpose
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.products import matmul
from gradmark.compiler.arrays.rules import held, ruled
from gradmark.compiler.arrays.tensors import apply, broadcast_to, cast, convert, reduce

MAX_WRITTEN_OUT = 6  # rows
MAX_BY_COFACTORS = 3


def cholesky(matrices: Any) -> Tensor:
    """The lower factor. Only the lower triangle is read, and only that gets a gradient."""
    a = _square(matrices)
    if _is_small(a):
        return small_matrices.cholesky(a)
    factor = routines.cholesky(a)
    if not a.moves:
        return factor
    offsets = above_diagonal(*a.shape[-2:])
    symmetric = where(offsets <= 0, a, matrix_transpose(a))
    once = solve_triangular(factor, symmetric, is_lower=True)
    twice = solve_triangular(factor, matrix_transpose(once), is_lower=True)
    lower = where(offsets < 0, twice, where(offsets == 0, twice / 2, 0))
    return ruled(factor, matmul(factor, lower))


def solve_triangular(
    matrices: Any, right: Any, is_lower: bool, has_unit_diagonal: bool = False
) -> Tensor:
    """The matrices x of `a @ x == b`, from one triangle of a."""
    a, b = _system(matrices, right)
    if _is_small(a):
        return small_matrices.triangular_solve(a, b, is_lower, has_unit_diagonal)

    def solved(b: Tensor) -> Tensor:
        stack = b.shape[:-2]
        if a.ndim > 2 or not stack:
            spread = broadcast_to(a, (*stack, *a.shape[-2:]))
            return routines.triangular_solve(spread, b, is_lower, has_unit_diagonal)
        by_row = functions.moveaxis(b, -2, 0)  # one matrix serves all the columns in one call
        columns = by_row.reshape(a.shape[0], b.size // a.shape[0])
        return functions.moveaxis(solved(columns).reshape(by_row.shape), 0, -2)

    x = solved(b)
    if not a.moves:
        return x
    return ruled(x, solved(b - matmul(_triangle(a, is_lower, has_unit_diagonal), held(x))))


def lu(matrices: Any) -> tuple[Tensor, Tensor]:
    """Both factors as one matrix, and which row of the given one each of their product's rows is.

    The lower factor has ones on its diagonal. The pivots are LAPACK's.
    """
    a = _square(matrices)
    if _is_small(a):
        return small_matrices.lu(a)
    both = routines.lu(a)
    factors, order = both[..., :-1, :], cast(both[..., -1, :], dtypes.INT64)
    if not a.moves:
        return factors, order
    left = solve_triangular(factors, _reordered(a, order), is_lower=True, has_unit_diagonal=True)
    inner = solve_triangular(matrix_transpose(factors), matrix_transpose(left), is_lower=True)
    inner = matrix_transpose(inner)
    lower, upper = _triangle(inner, True, True), _triangle(inner, False, False)
    linear = (
        lower
        + matmul(_triangle(factors, True, True), lower)
        + matmul(upper, _triangle(factors, False, False))
    )
    return ruled(factors, linear), order


def lu_solve(factors: Tensor, order: Tensor, right: Any) -> Tensor:
    """The matrices x of `a @ x == b`, from `lu(a)`."""
    factors, b = _system(factors, right)
    y = solve_triangular(factors, _reordered(b, order), is_lower=True, has_unit_diagonal=True)
    return solve_triangular(factors, y, is_lower=False)


def solve(matrices: Any, right: Any) -> Tensor:
    """The matrices x of `a @ x == b`."""
    a, b = _system(matrices, right)
    factors, order = lu(held(a))
    x = lu_solve(factors, order, b)
    # This rule uses the factors again, which is cheaper than reversing their computation.
    return ruled(x, lu_solve(factors, order, b - matmul(a, held(x)))) if a.moves else x


def inv(matrices: Any) -> Tensor:
    a = _square(matrices)
    inverse = _inverse(*lu(held(a)))
    return ruled(inverse, -matmul(matmul(inverse, a), inverse)) if a.moves else inverse


def det(matrices: Any) -> Tensor:
    """Its gradient is the matrix of cofactors, even where it is zero."""
    a = _square(matrices)
    if a.shape[-1] <= MAX_BY_COFACTORS:
        return small_matrices.det_by_cofactors(small_matrices.entries_of(a))
    factors, order = lu(held(a))
    pivots, parity = _diagonal(factors), _parity(order, a.dtype)
    value: Tensor = parity * functions.prod(pivots, -1)
    if not a.moves:
        return value
    # With a tiny number for each zero pivot, the determinant times the inverse stays accurate.
    largest = reduce("max", abs(factors), (-2, -1), keepdims=True)
    tiny = where(largest == 0, 1, largest) * float(np.finfo(a.dtype).eps) ** 2
    moved = where((above_diagonal(*a.shape[-2:]) == 0) & (factors == 0), tiny, factors)
    scale = parity * functions.prod(_diagonal(moved), -1)
    return ruled(value, scale * _trace_of_product(_inverse(moved, order), a))


def slogdet(matrices: Any) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its size."""
    a = _square(matrices)
    factors, order = lu(held(a))
    pivots = _diagonal(factors)
    sign = _parity(order, a.dtype) * functions.prod(functions.sign(pivots), -1)
    size = reduce("sum", apply("log", abs(pivots)), -1)
    if not a.moves:
        return sign, size
    return sign, ruled(size, _trace_of_product(_inverse(factors, order), a))


def _is_small(a: Tensor) -> bool:
    return bool(a.shape[-1] <= MAX_WRITTEN_OUT)


def _square(matrices: Any) -> Tensor:
    a = convert(matrices, "float")
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        refusals.refuse(f"a factor or a solve of the shape {a.shape}, which is not square")
    if a.shape[-1] == 0:
        refusals.refuse("a factor or a solve of an empty matrix")
    return a


def _system(matrices: Any, right: Any) -> tuple[Tensor, Tensor]:
    """In one dtype, and with a b for each a."""
    a, b = _square(matrices), convert(right, "float")
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"a matrix of shape {a.shape} cannot be solved for the shape {b.shape}")
    dtype = tensors.common_dtype(a, b)
    stack = symbolic.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return cast(a, dtype), broadcast_to(cast(b, dtype), (*stack, *b.shape[-2:]))


def _triangle(a: Tensor, is_lower: bool, is_strict: bool) -> Tensor:
    offsets = above_diagonal(*a.shape[-2:])
    inwards = -offsets if is_lower else offsets
    return where(inwards > 0 if is_strict else inwards >= 0, a, 0)


def _diagonal(a: Tensor) -> Tensor:
    return shaping.diagonal(a, 0, -2, -1)


def _reordered(b: Tensor, order: Tensor) -> Tensor:
    if order.shape[-1] <= MAX_WRITTEN_OUT:
        return small_matrices.reordered(b, order)
    return indexing.take_along_axis(b, order[..., None], -2)


def _inverse(factors: Tensor, order: Tensor) -> Tensor:
    return lu_solve(factors, order, shaping.eye(factors.shape[-1], dtype=factors.dtype))


def _trace_of_product(a: Tensor, b: Tensor) -> Tensor:
    return reduce("sum", matrix_transpose(a) * b, (-2, -1))


def _parity(order: Tensor, dtype: dtypes.DType) -> Tensor:
    """The sign of a permutation, from the number of pairs that it inverts."""
    n = order.shape[-1]
    is_inverted = (above_diagonal(n, n) > 0) & (order[..., None] > order[..., None, :])
    return cast(1 - 2 * apply("masked", reduce("sum", is_inverted, (-2, -1)), 1), dtype)
