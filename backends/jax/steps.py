"""A training step in JAX, which may donate its arguments."""

from collections.abc import Callable
from typing import Any, final

import jax
import numpy as np
from jax.extend.core import primitives

from gradmark.backends.parts.steps import Steps
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.inputs.to_numpy import is_key
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


@final
class JaxSteps(Steps):
    def __init__(self, compile_plainly: Callable[[Function], Function], device: str) -> None:
        super().__init__(compile_plainly)
        self._device = device

    def compile(self, step: Function) -> Function:
        compiled: Function | None = None

        def call(variables: Arrays, constants: Arrays) -> Any:
            nonlocal compiled
            compiled = compiled or _jit_with_donation(step, variables, constants)
            return compiled(*variables, *constants)

        return call

    def donatable(self, array: Array) -> Array:
        """One that shares NumPy's memory is not. A key is wrapped anew, around a copy."""
        if is_key(array):
            data = self.donatable(jax.random.key_data(array))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
        return jax.device_put(array, may_alias=False)

    def keep(self, arrays: Arrays) -> object:
        """XLA copies a donated array, where it would have deleted it, if NumPy has a view of it."""
        if self._device != "cpu":
            return None
        return [np.asarray(array) for array in arrays if not is_key(array)]

    def is_used_up(self, leaf: Any) -> bool:
        return isinstance(leaf, jax.Array) and leaf.is_deleted()

    def unspent(self, tree: Tree) -> Tree:
        return [leaf for leaf in jax.tree.leaves(tree) if not self.is_used_up(leaf)]


def _jit_with_donation(f: Function, variables: Arrays, constants: Arrays) -> Function:
    """A jitted function inside another donates nothing, so the outer one takes that over."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(variables, constants)
    donated = {
        id(variable)
        for equation in closed.jaxpr.eqns
        if equation.primitive is primitives.jit_p
        for variable, is_given in zip(
            equation.invars, equation.params["donated_invars"], strict=True
        )
        if is_given
    }

    def step(*arrays: Any) -> Any:
        results = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *arrays)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    positions = [at for at, each in enumerate(closed.jaxpr.invars) if id(each) in donated]
    return jax.jit(step, donate_argnums=positions)
