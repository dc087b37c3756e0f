"""A function as a `tf.function`, which is traced once for each form of its arguments."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, final

import tensorflow as tf

from gradmark.backends.tensorflow.array import unwrap
from gradmark.backends.tensorflow.indexing import is_nonnegative, mark_nonnegative
from gradmark.backends.tensorflow.promotion import Tensor
from gradmark.backends.types import Call
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree


@dataclass
class Compiler:
    jit_compile: bool
    lift: Callable[[Tensor], Any]  # makes what the function's code takes for an array
    traces: int = 0


@final
class GraphFunction:
    """Its arguments and its result are trees. Any leaf that is no array is fixed in the graph."""

    def __init__(self, f: Function, compiler: Compiler) -> None:
        self._f, self._compiler = f, compiler
        self._traced: dict[Hashable, Function] = {}

    def __call__(self, *args: Tree) -> Tree:
        return self.bind(*args)()

    def bind(self, *args: Tree) -> Call:
        """Its first call traces the function, if that has not been done."""
        leaves = [(path, unwrap(leaf)) for path, leaf in trees.with_paths("", args)]
        form = tuple((path, _form_of(leaf)) for path, leaf in leaves)
        tensors = [leaf for _, leaf in leaves if tf.is_tensor(leaf)]
        run: Function | None = None

        def call() -> Tree:
            nonlocal run
            if run is None:
                if form not in self._traced:
                    self._traced[form] = self._trace(args, tensors)
                run = self._traced[form]
            return run(tensors)

        return call

    def _trace(self, args: Tree, tensors: list[Tensor]) -> Function:
        compiler, results = self._compiler, []

        def filled(leaves: list[Any], others: Any) -> list[Any]:
            stream = iter(others)
            return [compiler.lift(next(stream)) if tf.is_tensor(it) else it for it in leaves]

        def flat(*placeholders: Tensor) -> list[Tensor]:
            for tensor, placeholder in zip(tensors, placeholders, strict=True):
                if is_nonnegative(tensor):
                    mark_nonnegative(placeholder)
            results.append(self._f(*trees.rebuild(args, filled(_leaves(args), placeholders))))
            return list(filter(tf.is_tensor, _leaves(results[-1])))

        compiler.traces += 1
        function = tf.function(flat, jit_compile=compiler.jit_compile, autograph=False)
        concrete = function.get_concrete_function(*map(tf.TensorSpec.from_tensor, tensors))
        build, outputs = trees.builder(results[-1]), _leaves(results[-1])
        captures = concrete.captured_inputs

        def run(given: list[Tensor]) -> Tree:
            # Of the documented ways to call a graph, this has the least overhead.
            made = concrete.inference_fn.call_with_captures(given, {}, captures)
            return build(iter(filled(outputs, made)))

        return run


def _leaves(tree: Tree) -> list[Any]:
    return [unwrap(leaf) for leaf in trees.leaves(tree)]


def _form_of(leaf: Any) -> Hashable:
    if tf.is_tensor(leaf):
        return tuple(leaf.shape), leaf.dtype, is_nonnegative(leaf)
    return type(leaf), leaf
