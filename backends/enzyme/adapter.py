"""JAX traces the function and XLA runs it, but every derivative is made by Enzyme's passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from gradmark.backends.enzyme import pipeline
from gradmark.backends.enzyme.operations import Derivative, derivative_p, trace
from gradmark.backends.jax.adapter import OnJax
from gradmark.backends.jax.transforms import TransformsOnJax
from gradmark.backends.parts import Parts
from gradmark.backends.tracing import Locate, Span
from gradmark.backends.types import Arrays, Binder, Call, Objective, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array, Namespace


def _reverse(f: Function, variables: Arrays, cotangent: Tree = None) -> tuple[Any, Arrays, Tree]:
    """The value, the pulled cotangent and the aux of an `f` that returns a value and an aux.

    They come from one forward pass and one reverse pass. The cotangent is 1 unless it is given.
    """

    def with_aux_held(moved: Arrays) -> tuple[Any, Tree]:
        value, aux = f(moved)
        return value, jax.lax.stop_gradient(aux)

    function, constants, shapes = trace(with_aux_held, variables)
    if cotangent is None:
        cotangent = jnp.ones_like(shapes[0])
    seeds, count = jax.tree.leaves(cotangent), len(jax.tree.leaves(shapes))
    derivative = Derivative(function, len(variables), len(seeds), is_reverse=True)
    results = derivative_p.bind(*variables, *constants, *seeds, derivative=derivative)
    value, aux = jax.tree.unflatten(jax.tree.structure(shapes), results[:count])
    return value, tuple(results[count:]), aux


@final
class EnzymeAdapter(OnJax):
    def set_up(self) -> Namespace:
        lower = partial(pipeline.lower, is_profiled=self.settings.profiled)
        mlir.register_lowering(derivative_p, lower)
        return super().set_up()

    def make_parts(self) -> Parts:
        return replace(super().make_parts(), transforms=TransformsOnJax(self, self.settings.dtype))

    def warm_up(self) -> None:
        toy = self.gradient(lambda variables, _: jnp.sum(jnp.sin(variables[0])))
        self.wait(toy((np.ones(3, self.settings.dtype),), ())())

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        function, constants, shapes = trace(f, primals)
        tree, count = jax.tree.structure(shapes), len(jax.tree.leaves(shapes))
        derivative = Derivative(function, len(primals), count, is_reverse=False)
        results = derivative_p.bind(*primals, *constants, *tangents, derivative=derivative)
        return jax.tree.unflatten(tree, results[:count]), jax.tree.unflatten(tree, results[count:])

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        """Enzyme's two passes are one function, so the pull-back runs the forward pass again."""
        return f(primals), lambda cotangent: _reverse(lambda x: (f(x), None), primals, cotangent)[1]

    def gradient(self, objective: Objective) -> Binder:
        return self.vector_jacobian(objective)

    def gradient_with_aux(self, objective: Objective) -> Binder:
        def value_and_gradient(variables: Arrays, constants: Arrays) -> tuple[Any, ...]:
            value, gradient, aux = _reverse(lambda x: objective(x, constants), variables)
            return (value, gradient) if aux is None else (value, gradient, aux)

        return self.binder(value_and_gradient)

    def vector_jacobian(self, objective: Objective) -> Binder:
        def value_and_product(variables: Arrays, constants: Arrays, seed: Array = None) -> Any:
            return _reverse(lambda x: (objective(x, constants), None), variables, seed)[:2]

        return self.binder(value_and_product)

    def profile(self, bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
        """Enzyme gives an adjoint its operation's location, which does not say the pass."""
        return [replace(span, phase=None) for span in super().profile(bind, calls, locate)]
