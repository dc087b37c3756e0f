"""What each operation of the array program does to labels, unless it has a body."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmark.backends.sparsity.dependence import Dependence
from gradmark.backends.sparsity.labels import CONSTANT, VARYING, Labelled, Labels, filled, positions
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.replay import Replay

_MOVING = ("view", "reshape", "concatenate")
_CHOOSING = ("where", "select")
_ELEMENT_WISE = (*OPERATIONS, "strict_index", "stand_in")
_ONLY_VARYING = filled((), VARYING)


def labels_of(sets: Dependence, replay: Replay, x: Tensor, args: Sequence[Labelled]) -> Labels:
    """They broadcast to its shape."""
    if x.op in _MOVING:
        return np.asarray(replay.moved(x, [each.labels for each in args]))
    if _only_varies(x, args):
        return _ONLY_VARYING
    if x.op in _RULES:
        return _RULES[x.op](sets, x, *args)
    if x.op in REDUCTIONS:
        return sets.reduce(args[0].labels, x.detail).reshape(x.shape)
    assert x.op in _ELEMENT_WISE, x.op
    return _united(sets, args)


def _only_varies(x: Tensor, args: Sequence[Labelled]) -> bool:
    """A function's own values need no work, however large they are."""
    if any(each.has_seed for each in args):
        return False
    if x.op in (*_CHOOSING, "gather"):
        return args[0].is_varying
    if x.op in (*_ELEMENT_WISE, *REDUCTIONS, "matrix_product"):
        return any(each.is_varying for each in args)
    return x.op == "opaque"


def _united(sets: Dependence, args: Sequence[Labelled]) -> Labels:
    return sets.unite(*(each.labels for each in args if not each.is_constant))


def _multiply(sets: Dependence, x: Tensor, a: Labelled, b: Labelled) -> Labels:
    """A constant zero ends a dependence. A zero among the inputs does not."""
    labels = _united(sets, [a, b])
    return np.where(a.is_always(0) | b.is_always(0), np.minimum(labels, VARYING), labels)


def _choose(sets: Dependence, x: Tensor, test: Labelled, a: Labelled, b: Labelled) -> Labels:
    """Unless the choice is constant, other values may make either."""
    if_true = np.where(test.is_always(False), CONSTANT, a.labels)
    if_false = np.where(test.is_always(True), CONSTANT, b.labels)
    return sets.unite(np.minimum(test.labels, VARYING), if_true, if_false)


def _key(indices: Sequence[Labelled]) -> tuple[tuple[Any, ...], list[int]]:
    """The indices with 0 for each that varies, and the axes along which they do."""
    key = tuple(each.value if each.is_constant else 0 for each in indices)
    return key, [axis for axis, each in enumerate(indices) if not each.is_constant]


def _gather(sets: Dependence, x: Tensor, source: Labelled, *indices: Labelled) -> Labels:
    key, varying = _key(indices)
    labels = np.maximum(sets.reduce(source.labels, varying), VARYING) if varying else source.labels
    return np.asarray(labels[key])


def _scatter(
    sets: Dependence,
    x: Tensor,
    target: Labelled,
    sent: Labelled,
    is_kept: Labelled,
    *indices: Labelled,
) -> Labels:
    key, varying = _key(indices)
    places = np.broadcast_to(positions(x.shape)[key], sent.labels.shape)
    places = np.where(is_kept.is_always(False), -1, places)
    labels = sent.labels if is_kept.is_constant else np.maximum(sent.labels, VARYING)
    overwrite = x.op == "scatter_set" and is_kept.is_constant
    return sets.scatter(target.labels, places, labels, overwrite, varying)


def _update_slice(
    sets: Dependence, x: Tensor, target: Labelled, sent: Labelled, *starts: Labelled
) -> Labels:
    firsts, varying = _key(starts)
    window = tuple(slice(at, at + n) for at, n in zip(firsts, sent.labels.shape, strict=True))
    if varying:
        return sets.scatter(target.labels, positions(x.shape)[window], sent.labels, True, varying)
    labels = np.array(target.labels)
    labels[window] = sent.labels
    return labels


def _matrix_product(sets: Dependence, x: Tensor, a: Labelled, b: Labelled) -> Labels:
    def as_a_stack(operand: Labelled) -> Labelled:
        shape = (math.prod(x.shape[:-2]), *operand.labels.shape[-2:])
        value = operand.value.reshape(shape) if operand.is_constant else None
        return Labelled(operand.labels.reshape(shape), value)

    return sets.matmul(as_a_stack(a), as_a_stack(b)).reshape(x.shape)


def _of_whole_matrices(sets: Dependence, x: Tensor, *args: Labelled) -> Labels:
    """A stack of matrices stays apart."""
    return np.maximum(sets.mix([each.labels for each in args], x.shape, x.ndim - 2), VARYING)


def _opaque(sets: Dependence, x: Tensor, *args: Labelled) -> Labels:
    operation, _ = x.detail
    if operation.is_outlined:
        return np.maximum(args[-1].labels, VARYING)
    return sets.without_a_rule(operation.name, [each.labels for each in args])


_RULES: dict[str, Callable[..., Labels]] = {
    **dict.fromkeys(_CHOOSING, _choose),
    **dict.fromkeys(["scatter_add", "scatter_set"], _scatter),
    **dict.fromkeys(["cholesky", "lu", "triangular_solve"], _of_whole_matrices),
    "multiply": _multiply,
    "gather": _gather,
    "update_slice": _update_slice,
    "matrix_product": _matrix_product,
    "opaque": _opaque,
}
