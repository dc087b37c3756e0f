"""Linear algebra. CasADi has no eigenvalues and no singular values."""

import math
from typing import Any

import casadi
import numpy as np

from gradmark.backends.casadi import shapes
from gradmark.backends.casadi.array import Symbolic, asarray, lacking
from gradmark.backends.casadi.closures import OPTIONS
from gradmark.backends.casadi.products import over_matrices
from gradmark.problems.definition import Function
from gradmark.problems.types import Array, Namespace

MAX_SCALAR_SOLVE = 8  # rows or right-hand sides; a larger system goes to CasADi's linear solver


def _solved(a: Symbolic, b: Symbolic) -> Symbolic:
    matrix = casadi.reshape(a.column, a.shape[::-1]).T
    right = casadi.reshape(b.column, b.shape[::-1]).T
    if max(b.shape) > MAX_SCALAR_SOLVE:
        return Symbolic(casadi.solve(matrix, right, "qr").T, b.shape)
    inputs = casadi.SX.sym("a", *a.shape), casadi.SX.sym("b", *b.shape)
    function = casadi.Function("solve", inputs, [casadi.solve(*inputs)], OPTIONS)
    return Symbolic(function(matrix, right).T, b.shape)


def solve(xp: Namespace, a: Any, b: Any) -> Array:
    a, b = asarray(a), asarray(b)
    if b.ndim == 1:
        return xp.squeeze(over_matrices(_solved, a, shapes.expand_dims(b, -1)), -1)
    return over_matrices(_solved, a, b)


def inv(xp: Namespace, a: Array) -> Array:
    return solve(xp, a, np.eye(a.shape[-1]))


def cholesky(xp: Namespace, a: Any) -> Array:
    """Of the symmetric part, as in JAX. CasADi's own takes no `MX`."""

    def factor(matrix: Array) -> Array:
        rest, columns = (matrix + matrix.T) / 2, []
        for done in range(len(matrix)):
            root = xp.sqrt(rest[0, :1])
            below = rest[0, 1:] / root
            columns.append(xp.concatenate([xp.zeros(done), root, below]))
            rest = rest[1:, 1:] - below[:, None] * below
        return xp.stack(columns, axis=1)

    return over_matrices(factor, asarray(a))


def _pivots(xp: Namespace, a: Any) -> Array:
    """Numbers whose product is the determinant. CasADi's own expands it by minors."""

    def of_matrix(rest: Array) -> Array:
        pivots = []
        while len(rest):
            at = xp.argmax(xp.abs(rest[:, 0]))
            is_chosen = (xp.arange(len(rest)) == at)[:, None]
            row = xp.sum(xp.where(is_chosen, rest, 0.0), axis=0)
            others = xp.where(is_chosen, rest[0], rest)[1:]
            pivots.append(xp.where(at == 0, row[0], -row[0]))
            rest = others[:, 1:] - others[:, :1] / xp.where(row[0] == 0, 1.0, row[0]) * row[1:]
        return xp.stack(pivots)

    return over_matrices(of_matrix, asarray(a))


def det(xp: Namespace, a: Any) -> Array:
    return xp.prod(_pivots(xp, a), axis=-1)


def slogdet(xp: Namespace, a: Any) -> tuple[Array, Array]:
    pivots = _pivots(xp, a)
    return xp.prod(xp.sign(pivots), axis=-1), xp.sum(xp.log(xp.abs(pivots)), axis=-1)


def norm(xp: Namespace, x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None or ord == "fro":
        return xp.sqrt(xp.sum(x * x, axis, keepdims))
    axes = tuple(range(x.ndim) if axis is None else np.atleast_1d(axis))
    if len(axes) == 1 and ord == 0:
        return xp.sum(xp.astype(x != 0, float), axis, keepdims)
    if len(axes) == 1:
        return xp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if ord not in (1, -1, math.inf, -math.inf):
        raise lacking(f"a matrix's norm of order {ord}")
    sums = xp.sum(xp.abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return (xp.max if ord > 0 else xp.min)(sums, axes, keepdims)


# Each takes xp first.
FUNCTIONS: dict[str, Function] = {
    f"linalg.{each.__name__}": each for each in (solve, inv, cholesky, det, slogdet, norm)
}
