"""`xp`'s loops and branches as TensorFlow's own. XLA reverses a loop only if it has a bound."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.tensorflow import nesting
from gradmark.backends.tensorflow.array import tensors_in, tree_of, unwrap, wrap
from gradmark.backends.tensorflow.promotion import Tensor, asarray, common_dtype, dtype_of
from gradmark.backends.tensorflow.shapes import broadcast_to
from gradmark.backends.xp import transforms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Namespace


def scan(
    xp: Namespace,
    f: Function,
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    if tf.executing_eagerly():
        return transforms.scan(xp, f, init, xs, length, reverse)
    _refuse_forward_mode()
    count = int(transforms.scan_length(xs, length))
    sequences = [asarray(each) for each in tensors_in(xs, xs)]

    def step(carry: Tree, at: Tensor) -> Any:
        # With its gradient, this takes under half the time of reading from a TensorArray.
        return f(carry, tree_of([tf.gather(each, at) for each in sequences], xs))

    start, first_y = _settled(lambda carry: step(carry, _unknown(tf.constant(0))), init)
    outputs = [tf.TensorSpec(_shape_of(y), dtype_of(y)) for y in tensors_in(first_y, first_y)]
    if count == 0:
        empty = [tf.zeros((0, *each.shape), each.dtype) for each in outputs]
        return tree_of(start, init), tree_of(empty, first_y)

    def body(done: Tensor, state: list[Tensor], lists: list[Tensor]) -> Any:
        carry, y = step(tree_of(state, init), count - 1 - done if reverse else done)
        lists = [
            tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=asarray(row))
            for rows, row in zip(lists, tensors_in(y, first_y), strict=True)
        ]
        return done + 1, _like(start, tensors_in(carry, init)), lists

    lists = [_empty_list(row, count) for row in outputs]
    _, last, lists = tf.while_loop(
        lambda done, *_: done < count, body, (0, start, lists), maximum_iterations=count
    )
    stacked = [_stacked(rows, row, count) for rows, row in zip(lists, outputs, strict=True)]
    if reverse:
        stacked = [tf.reverse(each, [0]) for each in stacked]
    return tree_of(last, init), tree_of(stacked, first_y)


def _empty_list(row: Any, count: int) -> Tensor:
    """What a TensorArray is made of. Appending to it has a cheaper gradient than a `write`."""
    shape = tf.constant(row.shape.as_list(), tf.int32)
    return tf.raw_ops.EmptyTensorList(
        element_shape=shape, max_num_elements=count, element_dtype=row.dtype
    )


def _stacked(rows: Tensor, row: Any, count: int) -> Tensor:
    shape = tf.constant(row.shape.as_list(), tf.int32)
    return tf.raw_ops.TensorListStack(
        input_handle=rows, element_shape=shape, element_dtype=row.dtype, num_elements=count
    )


def while_loop(
    xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int | None = None
) -> Tree:
    if tf.executing_eagerly():
        return transforms.while_loop(xp, cond, body, init, max_steps)
    _refuse_forward_mode()
    transforms.require_step_count(max_steps)
    start, _ = _settled(lambda state: (body(state), None), init)
    if max_steps == 0:
        return tree_of(start, init)
    last = tf.while_loop(
        lambda *state: tf.reshape(asarray(unwrap(cond(tree_of(state, init))), bool), ()),
        lambda *state: _like(start, tensors_in(body(tree_of(state, init)), init)),
        start,
        maximum_iterations=max_steps,
    )
    return tree_of(last, init)


def switch(xp: Namespace, index: Any, branches: Sequence[Function], *operands: Any) -> Tree:
    """By `cond`, which unlike `switch_case` can be vectorised."""
    if nesting.is_in_forward_mode():
        return transforms.switch(xp, index, branches, *operands)

    def from_branch(at: int) -> list[Tensor]:
        def taken() -> list[Tensor]:
            return [asarray(unwrap(each)) for each in branches[at](*operands)]

        if at == len(branches) - 1:
            return taken()
        is_taken = unwrap(xp.equal(index, at))
        return list(tf.nest.flatten(tf.cond(is_taken, taken, lambda: from_branch(at + 1))))

    return tuple(map(wrap, from_branch(0)))


def _refuse_forward_mode() -> None:
    """A `ForwardAccumulator` around a loop fails, or gives a slope whose own gradient is zero."""
    if nesting.is_in_forward_mode():
        raise UnsupportedError(Diagnostic("tensorflow-forward-loop"))


def _settled(step: Function, init: Tree) -> tuple[list[Tensor], Tree]:
    """The first state, in the dtypes and shapes that the steps give it, and a step's output.

    A loop has to declare those before it traces its body, so `step` is traced once beforehand.
    """
    given = tensors_in(init, init)
    state = [asarray(each) for each in given]
    while True:
        carry, output = _traced_aside(step, state, init)
        widened = []
        for first, later in zip(given, tensors_in(carry, init), strict=True):
            shape = np.broadcast_shapes(_shape_of(first), _shape_of(later))
            widened.append(broadcast_to(asarray(first, common_dtype(first, later)), shape))
        pairs = zip(state, widened, strict=True)
        if all(old.dtype == new.dtype and old.shape == new.shape for old, new in pairs):
            return state, output
        given = state = widened


def _traced_aside(step: Function, state: list[Tensor], model: Tree) -> Any:
    """In a graph that is thrown away, so only the result's dtypes and shapes are of use."""
    results = []
    tf.function(
        lambda: results.append(step(tree_of(map(_unknown, state), model))), autograph=False
    ).get_concrete_function()
    return results[0]


def _shape_of(leaf: Any) -> tuple[int, ...]:
    return tuple(getattr(leaf, "shape", ()))  # a Python number has none


def _unknown(like: Tensor) -> Tensor:
    return tf.raw_ops.Placeholder(dtype=like.dtype, shape=like.shape)


def _like(start: list[Tensor], state: list[Any]) -> list[Tensor]:
    return [
        broadcast_to(asarray(later, dtype_of(first)), tuple(first.shape))
        for first, later in zip(start, state, strict=True)
    ]
