"""JAX's factorisations and solves, as those of `xp.linalg`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import calls, indexing, refusals, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.jax import jaxprs, ranges
from gradmark.compiler.frontends.jax.kept.patterns import placement
from gradmark.compiler.frontends.jax.linalg import triangular_solve
from gradmark.compiler.frontends.jax.loops import Evaluate


def _is_symmetrised(x: Tensor) -> bool:
    """Whether it is `(a + a.mT) / 2`, as `jax.numpy.linalg` makes it."""
    if x.op != "divide" or x.args[0].op != "add" or ranges.uniform_number(x.args[1]) != 2:
        return False
    (a, places), (other, swapped) = map(placement, x.args[0].args)
    rows, columns = x.ndim - 2, x.ndim - 1
    swap: dict[int | None, int] = {rows: columns, columns: rows}
    return a is other and swapped == [swap.get(axis, axis) for axis in places]


def _cholesky(a: Tensor, is_differentiated: bool, **_: Any) -> Tensor | None:
    """For a matrix that is not symmetrised, the gradient is whatever JAX's own rule makes it."""
    if _is_symmetrised(a):
        return whole.cholesky(a)
    return None if is_differentiated else whole.cholesky(whole.mirrored(a, is_lower=True))


def _eigh(a: Tensor, lower: bool, subset_by_index: Any, **_: Any) -> list[Tensor]:
    _refuse_a_subset(subset_by_index, a.shape[-1])
    if not _is_symmetrised(a):
        if a.moves:
            refusals.refuse("JAX's eigh with symmetrize_input=False")
        a = whole.mirrored(a, lower)
    return whole.eigh(a)[::-1]


def _svd(
    a: Tensor, full_matrices: bool, compute_uv: bool, subset_by_index: Any, **_: Any
) -> list[Tensor]:
    _refuse_a_subset(subset_by_index, min(a.shape[-2:]))
    if not compute_uv:
        return [whole.singular_values(a)]
    left, values, right = whole.svd(a, full_matrices)
    return [values, left, right]


def _refuse_a_subset(subset: Any, count: int) -> None:
    if subset not in (None, (0, count)):
        refusals.refuse("a factorisation with subset_by_index")


def _qr(a: Tensor, pivoting: bool, full_matrices: bool, **_: Any) -> list[Tensor]:
    if pivoting or (full_matrices and a.shape[-2] > a.shape[-1]):
        refusals.refuse("QR factors that are pivoted or complete")
    return whole.qr(a)


def _lu(a: Tensor, **_: Any) -> list[Tensor]:
    """`xp` has no LU factors. JAX's own solve makes them, but `linear_solve` does not read them."""
    pivots, order = (*a.shape[:-2], min(a.shape[-2:])), a.shape[:-1]
    results = [calls.like(a), (pivots, np.dtype(np.int32)), (order, np.dtype(np.int32))]
    return [calls.refused("LU factors", each, whole.held(a)) for each in results]


def linear_solve(
    evaluate: Evaluate, equation: Any, args: list[Tensor], is_differentiated: bool
) -> list[Tensor] | None:
    """None if it needs its rule, as an iterative solver does."""
    functions, counts = equation.params["jaxprs"], equation.params["const_lengths"]
    stream = iter(args)
    of_matvec, _, of_solve, _ = ([next(stream) for _ in range(n)] for n in counts)
    b = [*stream]
    has_lu_factors = any(placement(x)[0].op == "refused" for x in of_solve)
    if has_lu_factors and jaxprs.is_jaxs_own(functions.solve):
        x = _solved(evaluate, functions.matvec, of_matvec, *b)
        if x is not None:
            return [x]
    return None if is_differentiated else evaluate(functions.solve, [*of_solve, *b])


def _solved(evaluate: Evaluate, matvec: Any, constants: list[Tensor], b: Tensor) -> Tensor | None:
    """The x of `matvec(x) == b`. The product in `matvec` tells which axis is which."""
    jaxpr, _ = jaxprs.opened(matvec)
    # Which axis of x each axis of a variable is. The product's rows stand for the summed axis.
    labels = {id(jaxpr.invars[-1]): [*range(b.ndim)]}
    products = []
    for equation in jaxpr.eqns:
        sides = [at for at, each in enumerate(equation.invars) if id(each) in labels]
        if not sides:
            continue
        own = labels[id(equation.invars[sides[0]])]
        if equation.primitive.name == "transpose":
            labels[id(equation.outvars[0])] = [own[at] for at in equation.params["permutation"]]
        elif equation.primitive.name == "dot_general":
            products.append(_Product(equation, sides[0], own))
            labels[id(equation.outvars[0])] = products[-1].result_labels
        elif equation.primitive.name == "reduce_sum" and not equation.params["axes"]:
            labels[id(equation.outvars[0])] = own
        else:
            return None
    if len(products) != 1 or labels.get(id(jaxpr.outvars[0])) != [*range(b.ndim)]:
        return None
    names = jaxpr.debug_info.with_unknown_names()
    [a] = evaluate(jaxpr.replace(outvars=[products[0].matrix], debug_info=names), [*constants, b])
    return products[0].solved(a, b)


class _Product:
    """A `dot_general` of matrices and x, which is its operand on that `side`."""

    def __init__(self, equation: Any, side: int, labels: Sequence[int]) -> None:
        summed, batch = equation.params["dimension_numbers"]
        self.matrix = equation.invars[1 - side]
        taken = [*batch[1 - side], *summed[1 - side]]
        rows = [axis for axis in range(self.matrix.aval.ndim) if axis not in taken]
        self._matrix_axes = [*batch[1 - side], *rows, *summed[1 - side]]
        stack, inner = ([labels[at] for at in axes[side]] for axes in (batch, summed))
        columns = [label for label in labels if label not in (*stack, *inner)]
        self._axes = [*stack, *inner, *columns]
        self.result_labels = self._axes if side == 1 else [*stack, *columns, *inner]

    def solved(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = indexing.transpose(a, self._matrix_axes), indexing.transpose(b, self._axes)
        x = whole.solve(a, b.reshape(*a.shape[:-1], math.prod(b.shape[a.ndim - 1 :])))
        return indexing.transpose(x.reshape(b.shape), np.argsort(self._axes).tolist())


RULES: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "eigh": _eigh,
    "svd": _svd,
    "qr": _qr,
    "triangular_solve": partial(triangular_solve, whole.solve_triangular),
    "lu": _lu,
}
