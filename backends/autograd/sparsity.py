"""Follows a seed through autograd's primitives, as one more kind of trace.

Its comparisons and indices are plain NumPy's, so nothing shows whether they depend on values. Every
`where` is taken to, and the pattern must come out the same at some other values.
"""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from autograd import core
from autograd.numpy.numpy_vjps import nograd_functions
from autograd.tracer import Node, isbox, new_box, register_notrace, trace_stack

from gradmark.backends.adapter import Arrays
from gradmark.backends.sparsity.dependence import (
    CONSTANT,
    Dependence,
    Labels,
    depends_on_values,
    filled,
    positions,
)
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray, is_float

OTHER_SCALES = (1.0, 0.25, 4.0)
_MOVING = """
    reshape ravel transpose swapaxes moveaxis rollaxis squeeze expand_dims broadcast_to roll flipud
    fliplr rot90 tile repeat diag diagonal make_diagonal tril triu pad split array_split vsplit
    hsplit dsplit atleast_1d atleast_2d atleast_3d __getitem__ container_take fftshift ifftshift
""".split()
_SAME = "_astype real imag nan_to_num real_if_close copy covector scalar_mul".split()
_CONTRACTING = """
    sum mean trace dot matmul tensordot einsum inner outer kron dot_adjoint_0 dot_adjoint_1
    tensordot_adjoint_0 tensordot_adjoint_1
""".split()
_JOINING = {
    "concatenate_args": 1,
    "make_sequence": 1,
    "array_from_args": 2,
}  # from this argument on


def follow(
    sets: Dependence, one_pass: Callable[..., Arrays], seed: NumpyArray, arrays: Arrays
) -> list[Labels]:
    def at(given: Arrays) -> list[Labels]:
        with trace_stack.new_trace() as trace:
            results = one_pass(new_box(seed, trace, _Node.new_root(sets)), *given)
        return [each._node.labels if isbox(each) else _constant(each) for each in results]

    sets.is_sampled = True
    found, rng = at(arrays), np.random.default_rng(0)
    pattern = sets.pattern(found)
    for scale in OTHER_SCALES:
        other = pattern
        shuffled = [
            scale * rng.permuted(x, axis=None) if is_float(x) and x.ndim else x for x in arrays
        ]
        # Those values may be off the function's domain.
        with (
            contextlib.suppress(ArithmeticError, ValueError),
            warnings.catch_warnings(action="ignore"),
        ):
            other = sets.pattern(at(tuple(shuffled)))
        if other.shape != pattern.shape or (other != pattern).nnz:
            raise depends_on_values("other values gave another")
    return found


def _constant(value: Any) -> Any:
    return trees.map_leaves(lambda leaf: filled(np.shape(leaf), CONSTANT), value)


class _Node(Node):  # type: ignore[misc]
    def __init__(
        self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any
    ) -> None:
        self.sets: Dependence = parents[0].sets
        given = {at: parent.labels for at, parent in zip(argnums, parents, strict=True)}
        self.labels = _labels_after(self.sets, fun, list(args), kwargs, given, value)

    def initialize_root(self, sets: Dependence) -> None:
        self.sets, self.labels = sets, sets.seed


for _function in nograd_functions:
    register_notrace(_Node, _function)


def _labels_after(
    sets: Dependence, fun: Any, args: list[Any], kwargs: Any, given: dict[int, Any], value: Any
) -> Any:
    """`given` has the labels of the arguments that depend on the seed, in which `fun` is linear."""
    name = fun.__name__

    def labels(at: int) -> Any:
        return given[at] if at in given else _constant(args[at])

    def like_value(found: Any) -> Any:
        return trees.map_leaves(lambda leaf: np.broadcast_to(found, np.shape(leaf)), value)

    if name in _MOVING:
        moved = fun(labels(0), *args[1:], **kwargs)
        return trees.map_leaves(lambda leaf: np.asarray(leaf, np.int32), moved)
    if (first := _JOINING.get(name)) is not None:
        parts = [*map(labels, range(first, len(args)))]
        if name == "make_sequence":
            return tuple(parts)
        return np.concatenate(parts, args[0]) if first == 1 else np.reshape(parts, np.shape(value))
    if name == "_array_from_scalar_or_array":
        return labels(2).reshape(np.shape(value))
    if name in ("untake", "container_untake"):
        return _untaken(sets, labels(0), args[1], args[2].zeros())
    if name in ("add", "mut_add", "sparse_add") and isinstance(args[0], core.VSpace):
        columns = zip(*map(trees.leaves, given.values()), strict=True)
        return trees.rebuild(_constant(value), [sets.unite(*each) for each in columns])
    if name == "scatter_add":
        places = positions(np.shape(value))[args[1]]
        return sets.scatter(labels(0), places, labels(2), overwrite=False)
    if name == "cumsum":
        axis = kwargs.get("axis", args[1] if len(args) > 1 else None)
        return sets.cumulate(np.ravel(labels(0)) if axis is None else labels(0), axis or 0)
    if name in _CONTRACTING:
        parts = [_contracted(sets, fun, args, kwargs, at, each) for at, each in given.items()]
        return like_value(sets.unite(*parts))
    if name in (*_SAME, "where") or isinstance(fun.fun, np.ufunc):
        return like_value(sets.unite(*given.values()))
    return like_value(sets.without_a_rule(name, trees.leaves(given), ()))


def _untaken(sets: Dependence, sent: Any, index: Any, zeros: Any) -> Any:
    target = _constant(zeros)
    if isinstance(target, np.ndarray):
        return sets.scatter(target, np.asarray(positions(target.shape)[index]), sent, False)
    parts = dict(target) if isinstance(target, dict) else list(target)
    parts[index] = sent
    return parts


def _contracted(
    sets: Dependence, fun: Any, args: list[Any], kwargs: Any, at: int, labels: Labels
) -> Labels:
    """For a sum of products. With ones for the other factors, it takes means of one argument.

    An axis is summed over if a ramp along it gives the same mean everywhere.
    """
    ones = [
        np.ones(np.shape(x)) if isinstance(x, np.ndarray | np.floating | float) else x for x in args
    ]
    options = {name: each for name, each in kwargs.items() if name != "dtype"}

    def total(values: NumpyArray) -> NumpyArray:
        full = np.broadcast_to(values, labels.shape).astype(float)
        return np.asarray(fun(*ones[:at], full, *ones[at + 1 :], **options), float)

    counts = total(np.ones(()))
    ramps: Any = np.indices(labels.shape, sparse=True)
    is_summed = [np.ptp(total(ramp) / counts) < 0.5 for ramp in ramps]
    merged = sets.reduce(labels, np.flatnonzero(is_summed).tolist())
    distinct, ranks = np.unique(merged, return_inverse=True)  # small, as some rules use float32
    return np.asarray(distinct[np.rint(total(ranks) / counts).astype(int)])
