"""`xp`'s transforms on autograd. `checkpoint` and `custom_vjp` are primitives with a rule each."""

from collections.abc import Callable
from typing import Any

import autograd
import numpy as np
from autograd.extend import JVPNode, VJPNode, defjvp_argnums, defvjp_argnums, primitive, vspace
from autograd.tracer import isbox

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.xp import transforms
from gradmark.backends.xp.transforms import Ruled
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Namespace


def boxed(result: Any) -> Any:
    """autograd follows a tuple only if it made the tuple itself."""
    return autograd.builtins.tuple(result) if isinstance(result, tuple) else result


def is_differentiated(leaf: Any) -> bool:
    """The search for a sparsity pattern has boxes too, below those of the derivatives."""
    return bool(isbox(leaf)) and isinstance(leaf._node, VJPNode | JVPNode)


def stop_gradient(tree: Tree) -> Tree:
    def stopped(leaf: Any) -> Any:
        while is_differentiated(leaf):
            leaf = leaf._value
        return leaf

    return trees.map_leaves(stopped, stopped(tree))


def while_loop(
    xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int | None = None
) -> Tree:
    try:
        return transforms.while_loop(xp, cond, body, init, max_steps)
    except UnsupportedError:  # a search for a pattern may not ask about values
        if max_steps is None:
            raise
        return transforms.masked_while_loop(xp, xp.scan, cond, body, init, max_steps)


class _Opaque:
    """A call that autograd sees as one step. `run` gives its value and what its rule needs."""

    def __init__(self, name: str, run: Callable[[list[Any]], tuple[Tree, Tree]]) -> None:
        self._name, self._run = name, run

    def outputs(self, leaves: list[Any]) -> Any:
        value, self.residuals = self._run(leaves)
        outputs, self.nest = trees.leaves(value), trees.builder(value)
        if any(map(is_differentiated, outputs)):
            raise UnsupportedError(Diagnostic("autograd-closure", transform=f"xp.{self._name}"))
        self._moving = [at for at, each in enumerate(outputs) if _is_float(each)]
        self._still = [None if _is_float(each) else each for each in outputs]
        return self.packed(value)

    def packed(self, value: Tree) -> Any:
        leaves = trees.leaves(value)
        moving = tuple(leaves[at] for at in self._moving)
        return moving[0] if len(moving) == 1 else boxed(moving)

    def unpacked(self, packed: Any) -> Tree:
        leaves = self._still.copy()
        for number, at in enumerate(self._moving):
            leaves[at] = packed if len(self._moving) == 1 else packed[number]
        return self.nest(iter(leaves))


def _is_float(leaf: Any) -> bool:
    return (leaf if isbox(leaf) else np.asarray(leaf)).dtype.kind in "fc"


def _outputs(call: _Opaque, rule: Any, *leaves: Any) -> Any:
    return call.outputs(list(leaves))


_checkpointed, by_rule = primitive(_outputs), primitive(lambda *args: _outputs(*args))
_FIRST_LEAF = 2


def checkpoint(f: Function) -> Function:
    """autograd's own recomputes `f` once for each argument, and takes no nested ones."""

    def checkpointed(*args: Any) -> Tree:
        leaves, nest = trees.leaves(args), trees.builder(args)
        traced = [leaf for leaf in leaves if is_differentiated(leaf)]
        if not traced or any(isinstance(leaf._node, JVPNode) for leaf in traced):
            return f(*args)  # forward mode keeps nothing anyway
        if any(map(isbox, stop_gradient(leaves))):
            return f(*args)  # a search for a pattern must see inside

        def flat(leaves: list[Any]) -> Tree:
            return f(*nest(iter(leaves)))

        call = _Opaque("checkpoint", lambda leaves: (flat(leaves), None))
        return call.unpacked(_checkpointed(call, flat, *leaves))

    return checkpointed


def _of_traced(argnums: tuple[int, ...], args: tuple[Any, ...]) -> tuple[Function, tuple[Any, ...]]:
    call, flat, *leaves = args

    def again(moved: Any) -> Any:
        given = {at - _FIRST_LEAF: moved[number] for number, at in enumerate(argnums)}
        return call.packed(flat([given.get(at, leaf) for at, leaf in enumerate(leaves)]))

    return again, boxed(tuple(args[at] for at in argnums))


def _recompute(argnums: tuple[int, ...], ans: Any, args: tuple[Any, ...], _: Any) -> Function:
    def pull_back(cotangent: Any) -> Any:
        again, traced = _of_traced(argnums, args)
        return autograd.make_vjp(again)(traced)[0](cotangent)

    return pull_back


def _push(argnums: tuple[int, ...], tangents: Any, ans: Any, args: tuple[Any, ...], _: Any) -> Any:
    again, traced = _of_traced(argnums, args)
    return autograd.make_jvp(again)(traced)(boxed(tuple(tangents)))[1]


def attach(ruled: Ruled, leaves: list[Any]) -> Tree:
    if not any(map(is_differentiated, leaves)):
        return ruled.value(leaves)
    # A primitive would hide its inside from the search for a pattern.
    call = _Opaque("custom_vjp", lambda _: ruled.forward(stop_gradient(leaves)))
    return call.unpacked(by_rule(call, ruled, *leaves))


def _pull_by_rule(argnums: tuple[int, ...], ans: Any, args: tuple[Any, ...], _: Any) -> Function:
    call, ruled, *leaves = args
    # Under another derivative, the residuals must be traced too.
    is_nested = any(map(is_differentiated, leaves))
    residuals = ruled.forward(leaves)[1] if is_nested else call.residuals

    def pull_back(cotangent: Any) -> list[Any]:
        pulled = [None] * _FIRST_LEAF + ruled.backward(residuals, call.unpacked(cotangent))
        return [vspace(args[at]).zeros() if pulled[at] is None else pulled[at] for at in argnums]

    return pull_back


def _push_by_rule(
    argnums: tuple[int, ...], tangents: Any, ans: Any, args: tuple[Any, ...], _: Any
) -> Any:
    call, ruled, *leaves = args
    given = dict(zip(argnums, tangents, strict=True))
    seeds = [
        given[at] if at in given else np.zeros_like(stop_gradient(leaf))
        for at, leaf in enumerate(leaves, _FIRST_LEAF)
    ]
    return call.packed(ruled.tangents(leaves, seeds))


defvjp_argnums(_checkpointed, _recompute)
defjvp_argnums(_checkpointed, _push)
defvjp_argnums(by_rule, _pull_by_rule)
defjvp_argnums(by_rule, _push_by_rule)
