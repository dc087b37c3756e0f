"""Factors and solves of small matrices, written out entry by entry so that they become scalar code.

They take stacks of matrices, and do what LAPACK does, with `where` in place of its branches.
"""

import functools
import math
from collections.abc import Sequence

from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, as_tensor, cast

Entries = list[list[Tensor]]  # by row, and then by column; each has the shape of the stack


def entries_of(a: Tensor) -> Entries:
    return [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def _matrix(entries: Entries) -> Tensor:
    return tensors.stack([tensors.stack(row, -1) for row in entries], -2)


def _less_products(total: Tensor, left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    for a, b in zip(left, right, strict=True):
        total = total - a * b
    return total


def cholesky(a: Tensor) -> Tensor:
    n = a.shape[-1]
    factor: Entries = [[] for _ in range(n)]
    for j, known in enumerate(factor):
        pivot = _less_products(a[..., j, j], known, known)
        root = apply("sqrt", pivot)
        scale = 1 / root
        for i in range(j + 1, n):
            factor[i].append(_less_products(a[..., i, j], factor[i], known) * scale)
        known.append(root)
    # A pivot that is not positive spoils all the later ones.
    mark = where(pivot > 0, cast(1, a.dtype), math.nan)
    zero = tensors.broadcast_to(cast(0, a.dtype), a.shape[:-2])
    return _matrix([[x * mark for x in row] + [zero] * (n - len(row)) for row in factor])


def triangular_solve(a: Tensor, b: Tensor, is_lower: bool, has_unit_diagonal: bool) -> Tensor:
    n = a.shape[-1]
    rows: dict[int, Tensor] = {}
    for i in range(n) if is_lower else reversed(range(n)):
        row = _less_products(b[..., i, :], [a[..., i, j, None] for j in rows], [*rows.values()])
        rows[i] = row if has_unit_diagonal else row * (1 / a[..., i, i, None])
    return tensors.stack([rows[i] for i in range(n)], -2)


def lu(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors as one matrix, and which row of a each of their product's rows is."""
    n = a.shape[-1]
    rows = entries_of(a)
    for i, row in enumerate(rows):
        row.append(tensors.broadcast_to(i, a.shape[:-2]))  # which is swapped along with it
    for k in range(n - 1):
        _swap_in_the_pivot(rows, k)
        scale = 1 / where(rows[k][k] == 0, 1, rows[k][k])  # below a zero pivot, all are zero
        for row in rows[k + 1 :]:
            row[k] = row[k] * scale
            for j in range(k + 1, n):
                row[j] = row[j] - row[k] * rows[k][j]
    return _matrix([row[:n] for row in rows]), tensors.stack([row[n] for row in rows], -1)


def _swap_in_the_pivot(rows: Entries, k: int) -> None:
    """The first row from k on with the largest entry in that column changes places with row k."""
    largest, best = abs(rows[k][k]), as_tensor(k)
    for i in range(k + 1, len(rows)):
        size = abs(rows[i][k])
        is_larger = size > largest
        largest, best = where(is_larger, size, largest), where(is_larger, i, best)
    replaced = rows[k]
    for i in range(k + 1, len(rows)):
        pick = functools.partial(where, best == i)
        rows[k], rows[i] = [*map(pick, rows[i], rows[k])], [*map(pick, replaced, rows[i])]


def reordered(b: Tensor, order: Tensor) -> Tensor:
    """The rows of b in that order."""
    result = b[..., :1, :]
    for i in range(1, b.shape[-2]):
        result = where(order[..., None] == i, b[..., i : i + 1, :], result)
    return result


def det_by_cofactors(rows: Entries) -> Tensor:
    if len(rows) == 1:
        return rows[0][0]
    terms = [
        entry * det_by_cofactors([row[:j] + row[j + 1 :] for row in rows[1:]])
        for j, entry in enumerate(rows[0])
    ]
    total = terms[0]
    for j, term in enumerate(terms[1:], 1):
        total = total - term if j % 2 else total + term
    return total
