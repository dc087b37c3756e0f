"""Puts into a jaxpr what Enzyme must know of it, and takes out what it cannot differentiate.

StableHLO has no `stop_gradient` and no custom rules, so JAX's lowering alone would drop them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from gradmark.backends.enzyme import refusals, rules, substitutes
from gradmark.backends.enzyme.operations import Derivative, derivative_p
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.problems.definition import Function

_CALLS = ("jit", "closed_call", "remat2")  # their operands are their jaxpr's arguments


def prepare(derivative: Derivative) -> Derivative:
    if derivative.is_inner:
        return derivative
    moves = [at < derivative.variables for at in range(len(derivative.function.in_avals))]
    function = _Preparer(derivative.is_reverse).jaxpr(derivative.function, moves)
    refusals.require_no_callback(function)
    return replace(derivative, function=function)


@dataclass(frozen=True)
class _Preparer:
    is_reversed: bool  # by any of the derivatives
    order: int = 1  # how many derivatives are taken of the code
    rules_entered: int = 0  # how many custom rules the code is inside

    def jaxpr(self, given: Any, moving_arguments: Sequence[bool]) -> Any:
        """Only what reads a value that moves with the variables is changed."""
        jaxpr, constants = jaxprs.opened(given)
        moving = {it for it, moves in zip(jaxpr.invars, moving_arguments, strict=True) if moves}
        reaching, equations = _reaching_results(jaxpr), []
        for equation in jaxpr.eqns:
            moves = [_is_float_variable(it) and it in moving for it in equation.invars]
            is_stop = equation.primitive.name == "stop_gradient"
            if not any(moves):
                equations.append(equation)
            elif is_stop or reaching.isdisjoint(equation.outvars):
                held = partial(rules.held, equation, moves, self.order)
                equations.append(_as_call(equation, _traced(equation, held)))
            else:
                with refusals.located_at(equation):
                    equations.append(self._equation(equation, moves))
                moving.update(equation.outvars)
        prepared = jaxpr.replace(eqns=equations)
        return prepared if jaxpr is given else core.ClosedJaxpr(prepared, constants)

    def _equation(self, equation: Any, moves: list[bool]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        refusals.require_derivatives(equation, self.order, self.is_reversed)
        if name == "custom_jvp_call":
            rule = partial(rules.custom_jvp, equation, moves, self.order - self.rules_entered)
            inside = replace(self, rules_entered=self.rules_entered + 1)
            return inside._substitute(equation, moves, rule)
        if name == "custom_vjp_call":
            return self._substitute(equation, moves, partial(rules.custom_vjp, equation, moves))
        if name == "enzyme_primal":
            return self._substitute(equation, moves, partial(rules.undecorated, equation))
        if name == "custom_linear_solve":
            rule = partial(rules.linear_solve, equation, self.order)
            return self._substitute(equation, moves, rule)
        if name in substitutes.BY_PRIMITIVE:
            substitute = partial(substitutes.BY_PRIMITIVE[name], **parameters)
            return self._substitute(equation, moves, substitute)
        if equation.primitive is derivative_p:
            return self._nested(equation, moves)
        return equation.replace(params=parameters | self._bodies(equation, moves))

    def _substitute(self, equation: Any, moves: list[bool], f: Function) -> Any:
        return _as_call(equation, self.jaxpr(_traced(equation, f), moves))

    def _nested(self, equation: Any, moves: list[bool]) -> Any:
        inner = equation.params["derivative"]
        variables, constants, _ = inner.split(moves)
        deeper = replace(
            self, is_reversed=self.is_reversed or inner.is_reverse, order=self.order + 1
        )
        function = deeper.jaxpr(inner.function, [*(True for _ in variables), *constants])
        parameters = {"derivative": replace(inner, function=function, is_inner=True)}
        return equation.replace(params=parameters)

    def _bodies(self, equation: Any, moves: list[bool]) -> dict[str, Any]:
        """Those of its parameters that are jaxprs, prepared."""
        name, parameters = equation.primitive.name, equation.params
        if name == "cond":
            return {"branches": tuple(self.jaxpr(it, moves[1:]) for it in parameters["branches"])}
        if name == "scan":
            constants, carried = jaxprs.scan_counts(equation)
            moves = [it or constants <= at < constants + carried for at, it in enumerate(moves)]
        bodies = {}
        for key, body in parameters.items():
            if isinstance(body, core.Jaxpr | core.ClosedJaxpr):
                every = [True for _ in jaxprs.opened(body)[0].invars]
                bodies[key] = self.jaxpr(body, moves if name in (*_CALLS, "scan") else every)
        return bodies


def _reaching_results(jaxpr: Any) -> set[Any]:
    """The values that a cotangent can come back to."""
    reaching = set(filter(_is_float_variable, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if reaching.intersection(equation.outvars) and equation.primitive.name != "stop_gradient":
            reaching.update(filter(_is_float_variable, equation.invars))
    return reaching


def _is_float_variable(atom: Any) -> bool:
    dtype = getattr(atom.aval, "dtype", bool)
    return isinstance(atom, core.Var) and jnp.issubdtype(dtype, jnp.inexact)


def _traced(equation: Any, f: Function) -> Any:
    """`f` of the equation's operands, with the equation's line."""
    with jax.extend.source_info_util.user_context(equation.source_info.traceback):
        return jax.make_jaxpr(f)(*(it.aval for it in equation.invars))


def _as_call(equation: Any, body: Any) -> Any:
    return equation.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": body})
