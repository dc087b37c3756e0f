"""The adapter's primitives on tensors, from which `xp.grad` and the further operators are made."""

from collections.abc import Callable
from typing import Any, final

from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.types import Arrays, PullBack
from gradmark.compiler.arrays import batching, dtypes, tensors
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.passes.inner_derivatives import forward, region, reverse
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


def jvp(f: Function, primals: Arrays, tangents: Arrays) -> tuple[Tree, Tree]:
    traced, like_result = _traced(f, primals)
    values, slopes = forward.pushed(traced, _tensors(tangents))
    return like_result(values), like_result(slopes)


def vjp(f: Function, primals: Arrays) -> tuple[Tree, PullBack]:
    """The pull-back may be given cotangents for only the first of the results."""
    traced, like_result = _traced(f, primals)
    return like_result(traced.outputs), lambda it: tuple(reverse.pulled(traced, _tensors(it)))


def batch(f: Function, rows: Tensor) -> Arrays:
    return tuple(batching.vmap(lambda row: f(rows[row]), rows.shape[0], is_narrow=True))


def _traced(f: Function, primals: Arrays) -> tuple[region.Region, Callable[[Tensors], Tree]]:
    result: Tree = None

    def on_tensors(variables: Tensors) -> Tensors:
        nonlocal result
        result = f(tuple(variables))
        return _tensors(result)

    traced = region.traced(on_tensors, _tensors(primals))
    return traced, lambda leaves: trees.rebuild(result, leaves)


def _tensors(tree: Tree) -> list[Tensor]:
    return [tensors.cast(x, x.dtype) for x in map(tensors.as_tensor, trees.leaves(tree))]


@final
class FusedTransforms(Transforms):
    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        (output, aux), pull_back = self._adapter.vjp(f, primals)
        return output, pull_back, aux

    def unit_vectors(self, entries: Array, size: int) -> Array:
        return tensors.cast(entries[:, None] == tensors.iota(size), dtypes.default_for("float"))
