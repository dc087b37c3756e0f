"""What the operators and `xp.grad` need besides an adapter's primitives, and is made of them."""

import itertools
import math
from functools import partial
from typing import Any, Protocol

from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array, Namespace


class Primitives(Protocol):
    """Of an adapter."""

    xp: Namespace

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]: ...

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]: ...

    def batch(self, f: Function) -> Function: ...


class Transforms:
    def __init__(self, adapter: Primitives) -> None:
        self._adapter = adapter

    def grad(self, f: Function, mode: str = "reverse") -> Function:
        """This is `xp.grad`, which may be inside another derivative."""
        if mode not in ("reverse", "forward"):
            raise ProblemError(f'xp.grad has no mode {mode!r}: use "reverse" or "forward"')
        return partial(self.reverse_grad if mode == "reverse" else self.forward_grad, f)

    def reverse_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        xp = self._adapter.xp
        leaves = tuple(map(xp.asarray, trees.leaves(x)))
        value, pull_back = self._adapter.vjp(lambda at: f(trees.rebuild(x, at), *args), leaves)
        return trees.rebuild(x, pull_back(xp.ones_like(value)))

    def forward_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        """With a pass for each entry."""
        adapter, xp = self._adapter, self._adapter.xp
        leaves = tuple(map(xp.asarray, trees.leaves(x)))
        ends = list(itertools.accumulate((math.prod(leaf.shape) for leaf in leaves), initial=0))

        def like_leaves(flat: Array) -> Arrays:
            pieces = zip(leaves, ends, ends[1:], strict=False)
            return tuple(xp.reshape(flat[start:end], leaf.shape) for leaf, start, end in pieces)

        def slope_along(unit: Array) -> Arrays:
            tangents = like_leaves(unit)
            _, slope = adapter.jvp(lambda at: f(trees.rebuild(x, at), *args), leaves, tangents)
            return (slope,)

        [slopes] = adapter.batch(slope_along)(xp.eye(ends[-1]))
        return trees.rebuild(x, like_leaves(slopes))

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        """As `vjp`, for an `f` that returns a pair, of which only the first is differentiated."""
        aux = []

        def first(moved: Arrays) -> Any:
            output, extra = f(moved)
            aux.append(extra)
            return output

        output, pull_back = self._adapter.vjp(first, primals)
        return output, pull_back, aux[0]

    def batch_examples(self, f: Function) -> Function:
        """As `batch`, over a tuple of arrays, and with random draws of its own for each row."""
        return self._adapter.batch(f)

    def unit_vectors(self, entries: Array, size: int) -> Array:
        """The rows of the identity matrix that `entries` name."""
        xp = self._adapter.xp
        rows = xp.zeros((len(entries), size))
        rows[xp.arange(len(entries)), entries] = 1
        return rows

    def returnable(self, tree: Tree) -> Tree:
        """Of any tree, what a compiled function can return, so that it has to compute it."""
        return trees.map_leaves(lambda leaf: leaf if hasattr(leaf, "dtype") else None, tree)
