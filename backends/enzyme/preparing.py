"""Puts into a jaxpr what Enzyme must know of it, and refuses what it cannot differentiate.

StableHLO has no `stop_gradient` and no custom rules, so JAX's lowering alone would drop them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from gradmark.backends.enzyme import rules, substitutes
from gradmark.backends.enzyme.operations import Derivative, derivative_p
from gradmark.backends.errors import UnsupportedError
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function

# Enzyme would refuse these too, but with no line, and in StableHLO's words.
_NO_DERIVATIVE = frozenset(
    """
    eig eigh svd qr geqrf householder_product schur hessenberg tridiagonal tridiagonal_solve
    scatter-max scatter-min igamma igammac regularized_incomplete_beta zeta
    reduce_precision optimization_barrier
    """.split()
)
# By primitive, the lowest order of derivative that Enzyme gets wrong. Its fault is in `polygamma`.
_WRONG_FROM_ORDER = {"polygamma": 1, "digamma": 1, "lgamma": 2}
_CALLS = ("jit", "closed_call", "remat2")  # their operands are their jaxpr's arguments
_CALLBACKS = ("pure_callback", "io_callback", "debug_callback", "debug_print")


def prepare(derivative: Derivative) -> tuple[Derivative, list[Any]]:
    """The derivative as Enzyme is to get it, and the equations of its `while_loop`s."""
    if derivative.is_inner:
        return derivative, []
    function, preparer = derivative.function, _Preparer(loops=[])
    _require_no_callback(function)
    moves = [at < derivative.variables for at in range(len(function.in_avals))]
    return replace(derivative, function=preparer.jaxpr(function, moves)), preparer.loops


def refusal(equation: Any, reason: Diagnostic) -> UnsupportedError:
    error, stack = UnsupportedError(reason), equation.source_info.traceback
    error.frames = [(it.file_name, it.line_num) for it in stack.frames] if stack else []
    return error


@dataclass(frozen=True)
class _Preparer:
    loops: list[Any]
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
                equations.append(self._equation(equation, moves))
                moving.update(equation.outvars)
        prepared = jaxpr.replace(eqns=equations)
        return prepared if jaxpr is given else core.ClosedJaxpr(prepared, constants)

    def _equation(self, equation: Any, moves: list[bool]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        if reason := self._why_not(equation):
            raise refusal(equation, reason)
        if name == "custom_jvp_call":
            rule = partial(rules.custom_jvp, equation, moves, self.order - self.rules_entered)
            inside = replace(self, rules_entered=self.rules_entered + 1)
            return inside._substitute(equation, moves, rule)
        if name == "custom_linear_solve":
            rule = partial(rules.linear_solve, equation, self.order)
            return self._substitute(equation, moves, rule)
        if name in substitutes.BY_PRIMITIVE:
            substitute = partial(substitutes.BY_PRIMITIVE[name], **parameters)
            return self._substitute(equation, moves, substitute)
        if equation.primitive is derivative_p:
            return self._nested(equation, moves)
        if name == "while":
            self.loops.append(equation)
        return equation.replace(params=parameters | self._bodies(equation, moves))

    def _why_not(self, equation: Any) -> Diagnostic | None:
        name = equation.primitive.name
        if name in _NO_DERIVATIVE:
            return Diagnostic("enzyme-has-no-derivative", operation=name)
        if name in _WRONG_FROM_ORDER and self.order >= _WRONG_FROM_ORDER[name]:
            return Diagnostic("enzyme-has-wrong-derivative", operation=name)
        if name == "custom_vjp_call":
            return Diagnostic("enzyme-custom-vjp")
        if name == "custom_jvp_call" and self.order > _highest_order(equation):
            return Diagnostic("enzyme-custom-jvp-order")
        return None

    def _substitute(self, equation: Any, moves: list[bool], f: Function) -> Any:
        return _as_call(equation, self.jaxpr(_traced(equation, f), moves))

    def _nested(self, equation: Any, moves: list[bool]) -> Any:
        inner = equation.params["derivative"]
        variables, constants, _ = inner.split(moves)
        deeper = replace(self, order=self.order + 1)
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


def _highest_order(call: Any) -> int:
    """Of a `custom_jvp`. Second derivatives need a rule that is a true derivative, as JAX's are."""
    file = call.params["call_jaxpr"].jaxpr.debug_info.func_filename
    return 2 if file and Path(file).is_relative_to(Path(jax.__file__).parent) else 1


def _require_no_callback(jaxpr: Any) -> None:
    """A callback belongs to the module that JAX lowered it in, which XLA never gets."""
    for equation in jaxprs.equations(jaxpr):
        name = equation.primitive.name
        if name in _CALLBACKS:
            raise refusal(equation, Diagnostic("enzyme-callback", operation=name))
        if equation.primitive is derivative_p:
            _require_no_callback(equation.params["derivative"].function)
        for body in jaxprs.inside(equation):
            _require_no_callback(body)


def _traced(equation: Any, f: Function) -> Any:
    """`f` of the equation's operands, with the equation's line."""
    with jax.extend.source_info_util.user_context(equation.source_info.traceback):
        return jax.make_jaxpr(f)(*(it.aval for it in equation.invars))


def _as_call(equation: Any, body: Any) -> Any:
    return equation.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": body})
