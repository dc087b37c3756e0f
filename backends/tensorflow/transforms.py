"""`xp`'s transforms on TensorFlow, other than the loops."""

from typing import Any, final

import tensorflow as tf

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.tensorflow import nesting
from gradmark.backends.tensorflow.array import Array, replacing, tensors_in, tree_of, unwrap, wrap
from gradmark.backends.tensorflow.promotion import Tensor, asarray, default_float, is_inexact
from gradmark.backends.tensorflow.shapes import moveaxis
from gradmark.backends.xp import transforms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree


def vectorized_map(f: Function, rows: Tree) -> Tree:
    def of_row(row: Tree) -> Tree:
        # Under XLA, a result that is a tensor from outside must pass through an operation.
        return trees.map_leaves(tf.identity, f(row))

    with nesting.within("map"):
        return tf.vectorized_map(tf.autograph.experimental.do_not_convert(of_row), rows, warn=False)


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    def mapped(*args: Tree) -> Tree:
        leaves, axes = trees.leaves(args), transforms.axes_of_leaves(in_axes, args)
        rows = {
            at: moveaxis(asarray(unwrap(leaves[at])), axis, 0)
            for at, axis in enumerate(axes)
            if axis is not None and leaves[at] is not None
        }
        results = []

        def of_row(row: list[Tensor]) -> list[Tensor]:
            given = dict(zip(rows, map(wrap, row), strict=True))
            result = f(*trees.rebuild(args, [given.get(*each) for each in enumerate(leaves)]))
            results.append(result)
            return [asarray(each) for each in tensors_in(result, result)]

        stacked = vectorized_map(of_row, list(rows.values()))
        model = results[0]
        targets = trees.rebuild(model, transforms.axes_of_leaves(out_axes, model))
        pairs = zip(stacked, tensors_in(targets, model), strict=True)
        return tree_of([moveaxis(tensor, 0, axis) for tensor, axis in pairs], model)

    return mapped


def _with_floats(leaves: list[Any], floats: Any) -> list[Any]:
    """The leaves, with others in the places of their floats."""
    stream = iter(floats)
    return [wrap(next(stream)) if is_inexact(unwrap(leaf)) else leaf for leaf in leaves]


def _floats_in(tree: Tree) -> list[Tensor]:
    return list(filter(is_inexact, map(unwrap, trees.leaves(tree))))


def checkpoint(f: Function) -> Function:
    """`recompute_grad` drops the gradient for a closure's arrays, so they become its arguments."""

    def checkpointed(*args: Any, **kwargs: Any) -> Tree:
        if tf.executing_eagerly():
            return f(*args, **kwargs)
        results = []

        def run() -> list[Tensor]:
            results.append(f(*args, **kwargs))
            return _floats_in(results[-1])

        aside = tf.function(run, autograph=False).get_concrete_function()
        used = [it for it in aside.captured_inputs if is_inexact(it) and tf.is_symbolic_tensor(it)]
        if not (used and aside.outputs):
            return f(*args, **kwargs)

        def run_on(*given: Tensor) -> list[Tensor]:
            with replacing(used, list(given)):
                return run()

        floats = tf.recompute_grad(run_on)(*used)
        return trees.rebuild(results[-1], _with_floats(trees.leaves(results[-1]), floats))

    return checkpointed


def attach_rule(ruled: transforms.Ruled, leaves: list[Any]) -> Tree:
    if nesting.is_in_differentiated_map():
        raise UnsupportedError(Diagnostic("tensorflow-maps-rule"))
    values = []

    def with_rule(*floats: Tensor) -> tuple[list[Tensor], Function]:
        value, residuals = ruled.forward(_with_floats(leaves, floats))
        values.append(value)

        def backward(*cotangents: Tensor) -> list[Tensor | None]:
            dense = map(tf.convert_to_tensor, cotangents)
            cotangent = trees.rebuild(value, _with_floats(trees.leaves(value), dense))
            pairs = zip(leaves, ruled.backward(residuals, cotangent), strict=True)
            return [
                None if pulled is None else asarray(unwrap(pulled), leaf.dtype)
                for leaf, pulled in pairs
                if is_inexact(unwrap(leaf))
            ]

        return _floats_in(value), backward

    floats = tf.custom_gradient(with_rule)(*_floats_in(leaves))
    return trees.rebuild(values[0], _with_floats(trees.leaves(values[0]), floats))


def stop_gradient(x: Tree) -> Tree:
    return trees.rebuild(x, _with_floats(trees.leaves(x), map(tf.stop_gradient, _floats_in(x))))


@final
class TensorflowTransforms(Transforms):
    def unit_vectors(self, entries: Any, size: int) -> Array:
        return Array(tf.one_hot(unwrap(entries), size, dtype=default_float()))
