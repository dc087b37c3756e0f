"""A function as a `tf.function`, which is traced once for each form of its arguments."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, final

import tensorflow as tf

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.tensorflow import limits
from gradmark.backends.tensorflow.array import unwrap
from gradmark.backends.tensorflow.indexing import is_nonnegative, mark_nonnegative
from gradmark.backends.tensorflow.promotion import Tensor
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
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
            try:
                return run(tensors)
            except tf.errors.InvalidArgumentError as error:
                if limits.is_batched_loop(error):
                    raise UnsupportedError(Diagnostic("tensorflow-xla-batched-loop")) from error
                raise

        return call

    def _trace(self, args: Tree, tensors: list[Tensor]) -> Function:
        compiler, results = self._compiler, []

        def flat(*placeholders: Tensor) -> list[Tensor]:
            for tensor, placeholder in zip(tensors, placeholders, strict=True):
                if is_nonnegative(tensor):
                    mark_nonnegative(placeholder)
            results.append(self._f(*_filler(args, compiler.lift)(placeholders)))
            return list(filter(tf.is_tensor, _leaves(results[-1])))

        compiler.traces += 1
        function = tf.function(flat, jit_compile=compiler.jit_compile, autograph=False)
        concrete = function.get_concrete_function(*map(tf.TensorSpec.from_tensor, tensors))
        fill, captures = _filler(results[-1], compiler.lift), concrete.captured_inputs
        # Of the documented ways to call a graph, `inference_fn` has the least overhead.
        return lambda given: fill(concrete.inference_fn.call_with_captures(given, {}, captures))


def _filler(tree: Tree, lift: Callable[[Tensor], Any]) -> Callable[[Sequence[Tensor]], Tree]:
    """It makes a tree like that one, with other tensors in the places of its arrays."""
    build, leaves = trees.builder(tree), _leaves(tree)
    places = [at for at, leaf in enumerate(leaves) if tf.is_tensor(leaf)]

    def fill(tensors: Sequence[Tensor]) -> Tree:
        filled = leaves.copy()
        for at, tensor in zip(places, tensors, strict=True):
            filled[at] = lift(tensor)
        return build(iter(filled))

    return fill


def _leaves(tree: Tree) -> list[Any]:
    return [unwrap(leaf) for leaf in trees.leaves(tree)]


def _form_of(leaf: Any) -> Hashable:
    if tf.is_tensor(leaf):
        return tuple(leaf.shape), leaf.dtype, is_nonnegative(leaf)
    return type(leaf).__name__, leaf  # or 1 and 1.0 would be alike
