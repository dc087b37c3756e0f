"""What the instructions for BLAS and LAPACK mean, in plain NumPy, for the interpreter."""

from typing import Any

import numpy as np

from gradmark.compiler.loops.memory import Memory


def matrix_product(
    out: Memory,
    a: Memory,
    b: Memory,
    batch: int,
    m: int,
    k: int,
    n: int,
    is_a_transposed: bool,
    is_b_transposed: bool,
) -> None:
    left = a.read_first(batch, k, m).mT if is_a_transposed else a.read_first(batch, m, k)
    right = b.read_first(batch, n, k).mT if is_b_transposed else b.read_first(batch, k, n)
    out.write_first(left @ right)


def triangular_solve(
    out: Memory,
    a: Memory,
    b: Memory,
    batch: int,
    m: int,
    n: int,
    is_lower: bool,
    has_unit_diagonal: bool,
    is_transposed: bool,
) -> None:
    matrix, x = a.read_first(batch, m, m), b.read_first(batch, m, n)
    if is_transposed:
        matrix, is_lower = matrix.mT, not is_lower
    for row in range(m) if is_lower else reversed(range(m)):
        known = slice(0, row) if is_lower else slice(row + 1, m)
        x[:, row] -= (matrix[:, row, known, None] * x[:, known]).sum(axis=1)
        if not has_unit_diagonal:
            x[:, row] /= matrix[:, row, row, None]
    out.write_first(x)


def cholesky(out: Memory, a: Memory, batch: int, m: int) -> None:
    out.write_first(np.array([_cholesky(each) for each in a.read_first(batch, m, m)]))


def _cholesky(matrix: Any) -> Any:
    for at in range(len(matrix)):
        matrix[at:, at] -= matrix[at:, :at] @ matrix[at, :at]
        if not matrix[at, at] > 0:
            return np.tril(np.full_like(matrix, np.nan))
        matrix[at, at] = np.sqrt(matrix[at, at])
        matrix[at + 1 :, at] /= matrix[at, at]
    return np.tril(matrix)


def lu(out: Memory, a: Memory, batch: int, m: int) -> None:
    out.write_first(np.array([_lu(each) for each in a.read_first(batch, m, m)]))


def _lu(matrix: Any) -> Any:
    order = np.arange(len(matrix))
    for at in range(len(matrix)):
        pair = [at, at + int(np.argmax(abs(matrix[at:, at])))]
        matrix[pair], order[pair] = matrix[pair[::-1]], order[pair[::-1]]
        if matrix[at, at] != 0:
            matrix[at + 1 :, at] /= matrix[at, at]
        matrix[at + 1 :, at + 1 :] -= np.outer(matrix[at + 1 :, at], matrix[at, at + 1 :])
    return np.vstack([matrix, order])
