"""TensorFlow: a `GradientTape` in a `tf.function`. On the CPU, a call returns once it is done."""

from dataclasses import replace
from typing import Any, final

import numpy as np
import tensorflow as tf

from gradmark.backends.adapter import Adapter
from gradmark.backends.parts import Parts
from gradmark.backends.tensorflow import TENSORFLOW, XLA, limits, nesting, reference, transforms, xp
from gradmark.backends.tensorflow.array import Array, unwrap, unwrapped
from gradmark.backends.tensorflow.graphs import Compiler, GraphFunction
from gradmark.backends.tensorflow.indexing import mark_nonnegative
from gradmark.backends.tensorflow.promotion import Tensor, asarray
from gradmark.backends.tensorflow.user_code import WithAutoGraph
from gradmark.backends.types import Arrays, Binder, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.types import Namespace

ZERO = tf.UnconnectedGradients.ZERO


@final
class TensorflowAdapter(Adapter):
    def set_up(self) -> Namespace:
        settings = self.settings
        if not settings.keeps_threads:  # the process is gradmark's own
            # One pool shares out a large operation. A second would run others beside it.
            tf.config.threading.set_intra_op_parallelism_threads(settings.threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
            tf.config.set_visible_devices([], "GPU")
            tf.get_logger().setLevel("ERROR")
        if settings.stands_for:
            reference.stand_for(settings.stands_for)
        # It is the reference only for its own code, which takes plain tensors.
        self._is_native = settings.using == TENSORFLOW.name or settings.reference
        self._compiler = Compiler(settings.backend.name == XLA.name, self._lift)
        return xp.make(settings.dtype)

    def make_parts(self) -> Parts:
        parts = replace(
            super().make_parts(),
            reference=reference.TensorflowReference(self.xp),
            transforms=transforms.TensorflowTransforms(self),
        )
        return replace(parts, user_code=WithAutoGraph()) if self._is_native else parts

    def _lift(self, tensor: Tensor) -> Any:
        return tensor if self._is_native else Array(tensor)

    def _lifted(self, tree: Tree) -> Tree:
        return trees.map_leaves(self._lift, tree)

    def put(self, array: NumpyArray) -> Any:
        tensor = tf.constant(array.copy())  # it may keep the memory that it is given
        if array.dtype.kind in "iu" and array.min(initial=0) == 0:
            mark_nonnegative(tensor)
        return self._lift(tensor)

    def get(self, array: Any) -> NumpyArray:
        return np.asarray(unwrap(array))

    def cannot(self, error: Exception) -> Diagnostic | None:
        return limits.remedy(error)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        sources = _sources(primals)
        accumulator = tf.autodiff.ForwardAccumulator(sources, unwrapped(tuple(tangents)))
        with nesting.within("forward"), accumulator:
            value = _tensors(f(self._lifted(sources)))
        return self._lifted(value), self._lifted(_dense(accumulator.jvp(value, ZERO), value))

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        sources = _sources(primals)
        # A graph pulls back once. A persistent tape would prepare its loops for second derivatives.
        tape = tf.GradientTape(persistent=tf.executing_eagerly(), watch_accessed_variables=False)
        with nesting.within("reverse"), tape:
            tape.watch(sources)
            value = _tensors(f(self._lifted(sources)))

        def pull_back(cotangent: Any) -> Arrays:
            gradients = tape.gradient(value, sources, _tensors(cotangent), ZERO)
            return tuple(self._lifted(_dense(gradients, sources)))

        return self._lifted(value), pull_back

    def compile(self, f: Function) -> Function:
        return GraphFunction(f, self._compiler)

    def binder(self, f: Function) -> Binder:
        if self.settings.reference or not self.settings.backend.compiled:
            return Adapter.binder(self.uncompiled(), f)
        return GraphFunction(f, self._compiler).bind

    def compilations(self) -> int:
        return self._compiler.traces

    def warm_up(self) -> None:
        def toy(variables: Arrays, _: Arrays) -> Any:
            end, _ = self.xp.scan(lambda x, _: (self.xp.sin(x @ x), None), variables[0], length=2)
            return self.xp.sum(end)

        self.gradient(toy)((self.put(np.ones((2, 2), self.settings.dtype)),), ())()

    def batch(self, f: Function) -> Function:
        def of_row(row: Tree) -> Tree:
            return _tensors(f(self._lifted(row)))

        return lambda rows: self._lifted(transforms.vectorized_map(of_row, unwrapped(rows)))

    def gradient_with_aux(self, objective: Objective) -> Binder:
        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Any, ...]:
            value, pull_back, aux = self.parts.transforms.vjp_with_aux(
                lambda moved: objective(moved, constants), variables
            )
            return value, pull_back(self.xp.ones_like(value)), aux

        return self.binder(value_and_gradient)


def _tensors(tree: Tree) -> Tree:
    return trees.map_leaves(lambda leaf: asarray(unwrap(leaf)), tree)


def _sources(primals: Arrays) -> tuple[Tensor, ...]:
    """Tensors of their own, or a tape would also count the uses of them in a closure."""
    return tuple(tf.identity(unwrap(each)) for each in primals)


def _dense(derivatives: Tree, like: Tree) -> Tree:
    """A gather's gradient comes as `IndexedSlices`, whose rows have yet to be added up."""
    tensors = [tf.convert_to_tensor(each) for each in trees.leaves(derivatives)]
    for tensor, model in zip(tensors, trees.leaves(like), strict=True):
        tensor.set_shape(model.shape)
    return trees.rebuild(like, tensors)
