"""JAX's own forms of the transforms."""

from typing import Any, final

import jax

from gradmark.backends.parts.transforms import Primitives, Transforms
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


class TransformsOnJax(Transforms):
    """For JAX's arrays, with the adapter's own derivatives."""

    def __init__(self, adapter: Primitives, dtype: str) -> None:
        super().__init__(adapter)
        self._dtype = dtype

    def unit_vectors(self, entries: Array, size: int) -> Array:
        return jax.nn.one_hot(entries, size, dtype=self._dtype)

    def returnable(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda it: it if isinstance(it, jax.Array | float) else None, tree)


@final
class JaxTransforms(TransformsOnJax):
    def reverse_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        return jax.grad(f)(x, *args)

    def forward_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        return jax.jacfwd(f)(x, *args)

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        output, pull_back, aux = jax.vjp(lambda *moved: f(moved), *primals, has_aux=True)
        return output, pull_back, aux
