"""PyTorch's own forms of the transforms."""

from typing import Any, final

import torch

from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.torch import tape, xp
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


@final
class TorchTransforms(Transforms):
    def reverse_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        x = trees.map_leaves(xp.asarray, x)
        if tape.needs_func():
            return torch.func.grad(f)(x, *args)
        with torch.enable_grad():
            leaves = tape.tracked(tuple(trees.leaves(x)))
            value = f(trees.rebuild(x, leaves), *args)
            return trees.rebuild(x, tape.pull_back(value, leaves, create_graph=True))

    def forward_grad(self, f: Function, x: Tree, *args: Any) -> Tree:
        return torch.func.jacfwd(f)(trees.map_leaves(xp.asarray, x), *args)

    def vjp_with_aux(self, f: Function, primals: Arrays) -> tuple[Any, PullBack, Array]:
        if not tape.needs_func():
            return super().vjp_with_aux(f, primals)
        found: Any = torch.func.vjp(lambda *moved: f(moved), *primals, has_aux=True)
        output, pull_back, aux = found
        return output, pull_back, aux

    def batch_examples(self, f: Function) -> Function:
        return torch.func.vmap(f, randomness="different")

    def returnable(self, tree: Tree) -> Tree:
        return tree
