"""Follows a seed through autograd's primitives, as one more kind of trace.

The float inputs are in that trace too, so it shows which conditions and indices depend on them.
"""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import core
from autograd.numpy.numpy_vjps import nograd_functions
from autograd.tracer import Node, isbox, new_box, register_notrace, trace_stack

from gradmark.backends.autograd import transforms, varying
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.sparsity.dependence import Dependence
from gradmark.backends.sparsity.found import FoundPattern, depends_on_values
from gradmark.backends.sparsity.labels import CONSTANT, Labels, filled, positions
from gradmark.backends.types import Arrays
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray

_MOVING = """
    reshape ravel transpose swapaxes moveaxis rollaxis squeeze expand_dims broadcast_to roll flipud
    fliplr rot90 tile repeat diag diagonal make_diagonal tril triu pad split array_split vsplit
    hsplit dsplit atleast_1d atleast_2d atleast_3d __getitem__ container_take fftshift ifftshift
""".split()
_SAME = "astype _astype real imag nan_to_num real_if_close copy covector scalar_mul".split()
_CONTRACTING = """
    sum mean trace dot matmul tensordot einsum inner outer kron dot_adjoint_0 dot_adjoint_1
    tensordot_adjoint_0 tensordot_adjoint_1
""".split()
# Each joins its arguments from this one on.
_JOINING = {"concatenate_args": 1, "make_sequence": 1, "array_from_args": 2}
_OF_FORM = anp.size, anp.isscalar, anp.zeros_like, anp.ones_like, anp.empty_like
# The shapes of their results depend on their arguments' values.
_SHAPING = """
    nonzero flatnonzero argwhere extract compress trim_zeros arange unique unique_values
    unique_counts unique_inverse unique_all intersect1d setdiff1d setxor1d union1d roots
""".split()
# These take a first argument of booleans or integers as numbers, and not as a shape or an index.
_COUNTING = """
    all any max min amax amin prod cumsum argmax argmin argsort count_nonzero full_like
""".split()


def pattern_of(one_pass: Callable[..., Arrays], seed: NumpyArray, floats: Arrays) -> FoundPattern:
    sets = Dependence(len(seed))
    try:
        with varying.boxes_for(_Node), trace_stack.new_trace() as trace:
            given = [new_box(each, trace, _Node.new_root(sets, None)) for each in floats]
            results = one_pass(new_box(seed, trace, _Node.new_root(sets, sets.seed)), *given)
            labels = [_labels_of(each) for each in results]
    except UnsupportedError:
        raise
    except Exception as error:
        one_pass(seed, *floats)  # which raises, if the fault is the function's own
        how = Diagnostic("cannot-follow-boxes", type=type(error).__name__, message=str(error))
        raise depends_on_values(how) from error
    return sets.found(labels)


def _labels_of(result: Any) -> Labels:
    labels = result._node.labels if isbox(result) else None
    return filled(anp.shape(result), CONSTANT) if labels is None else labels


def _constant(value: Any) -> Any:
    return trees.map_leaves(lambda leaf: filled(np.shape(leaf), CONSTANT), value)


class _Node(Node):  # type: ignore[misc]
    """Its labels are None if its value varies with the float inputs, but not with the seed."""

    def __init__(
        self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any
    ) -> None:
        self.sets: Dependence = parents[0].sets
        pairs = zip(argnums, parents, strict=True)
        given = {at: parent.labels for at, parent in pairs if parent.labels is not None}
        if any(_decides_structure(fun, args, at, has_seed=bool(given)) for at in argnums):
            raise depends_on_values(Diagnostic("decides-index-or-shape", function=fun.__name__))
        self.labels = None
        if given and fun not in nograd_functions:
            self.labels = _labels_after(self.sets, fun, list(args), kwargs, given, value)

    def initialize_root(self, sets: Dependence, labels: Labels | None) -> None:
        self.sets, self.labels = sets, labels


for _function in (*_OF_FORM, transforms.by_rule):
    register_notrace(_Node, _function)


def _decides_structure(fun: Any, args: Any, at: int, has_seed: bool) -> bool:
    """Whether that argument, which varies, can move the seed's entries or change a shape."""
    name, argument = fun.__name__, args[at]
    if name in _SHAPING or (name == "where" and len(args) == 1):
        return True
    is_number = isinstance(argument, np.ndarray | np.generic | int)
    kind = np.asarray(argument).dtype.kind if is_number else "f"
    if kind in "fc" or isinstance(fun.fun, np.ufunc):
        return False
    if name in ("where", "clip", *_JOINING, *_CONTRACTING, "_array_from_scalar_or_array"):
        return False
    if at == 0:
        return name not in (*_MOVING, *_SAME, *_COUNTING)
    is_look_up = name in ("__getitem__", "take", "untake", "scatter_add") and kind != "b"
    return has_seed or not is_look_up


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
    return like_value(sets.without_a_rule(name, trees.leaves(given)))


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
