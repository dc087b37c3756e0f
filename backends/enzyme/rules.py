"""Stops and custom rules, as code whose derivative in Enzyme is the one that they ask for.

Enzyme takes no rule. So f(x) becomes f(x₀) + rule(x₀, x − x₀), where x₀ is x held still. The second
term is zero, and is linear in x, so that its derivative is the rule.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.lax import stop_gradient

from gradmark.backends.enzyme import linearity
from gradmark.backends.enzyme.operations import ignore_p
from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Array


def held(equation: Any, moves: Sequence[bool], order: int, *operands: Array) -> Any:
    """With its operands stopped, since Enzyme wants a derivative even where nothing uses it."""
    stopped = [
        ignore_p.bind(operand, is_lasting=order > 1) if is_moving else operand
        for operand, is_moving in zip(operands, moves, strict=True)
    ]
    return _evaluate(equation, stopped)


def custom_jvp(equation: Any, moves: Sequence[bool], order: int, *operands: Array) -> Any:
    if order == 0:  # a linear function's rule has called the function on the tangent
        return core.jaxpr_as_fun(equation.params["call_jaxpr"])(*operands)
    f, point, steps = _around(equation, moves, operands)
    values, changes = jax.jvp(f, point, steps)
    if order == 2:  # the slope half way along the step is right to the second order
        _, changes = jax.jvp(f, [x + dx / 2 for x, dx in zip(point, steps, strict=True)], steps)
    return [*map(_changed, values, changes)]


def custom_vjp(equation: Any, moves: Sequence[bool], *operands: Array) -> list[Array]:
    """The rule is transposed here, and Enzyme's reverse mode transposes it back."""
    f, point, steps = _around(equation, moves, operands)
    values, pull_back = jax.vjp(f, *point)
    floats = {at: it for at, it in enumerate(values) if jnp.issubdtype(it.dtype, jnp.inexact)}

    def rule(cotangents: dict[int, Array]) -> Any:
        return pull_back([cotangents.get(at, _no_cotangent(it)) for at, it in enumerate(values)])

    if not linearity.is_linear(jax.make_jaxpr(rule)(floats)):
        raise UnsupportedError(Diagnostic("enzyme-rule-not-linear"))
    [changes] = jax.linear_transpose(rule, floats)(tuple(steps))
    return [_changed(it, changes[at]) if at in changes else it for at, it in enumerate(values)]


def linear_solve(equation: Any, order: int, *operands: Array) -> list[Array]:
    """A held solution is refined. Each step makes one more of its derivatives right."""
    counts, functions = equation.params["const_lengths"], equation.params["jaxprs"]
    start = counts.matvec + counts.vecmat
    matrix, given = operands[: counts.matvec], operands[sum(counts) :]
    factors = stop_gradient(operands[start : start + counts.solve])
    multiply, solve = core.jaxpr_as_fun(functions.matvec), core.jaxpr_as_fun(functions.solve)
    first = solve(*factors, *stop_gradient(given))
    solution, aux = first[: len(given)], first[len(given) :]
    for _ in range(order):
        residuals = map(jnp.subtract, given, multiply(*matrix, *solution))
        solution = [*map(jnp.add, solution, solve(*factors, *residuals))]
    return [*solution, *aux]


def undecorated(equation: Any, *operands: Array) -> list[Array]:
    """The function inside `enzyme_jax_ir`, whose own lowering would drop its stops and rules."""
    source = equation.params["source"]
    if isinstance(source, str) or not callable(source[3]):
        call = "cpp_call" if isinstance(source, str) else "hlo_call"
        raise UnsupportedError(Diagnostic("enzyme-foreign-code", call=call))
    tree, _, _, f, _ = source
    arguments, keywords = tree.unflatten(operands)
    return jax.tree.leaves(f(*arguments, **keywords))


def _around(
    equation: Any, moves: Sequence[bool], operands: Sequence[Array]
) -> tuple[Function, list[Array], list[Array]]:
    """The equation as a function of its moving operands, those held still, and their steps."""
    still = stop_gradient(operands)
    positions = [at for at, is_moving in enumerate(moves) if is_moving]

    def f(*variables: Array) -> list[Array]:
        moved = dict(zip(positions, variables, strict=True))
        return list(_evaluate(equation, [moved.get(at, it) for at, it in enumerate(still)]))

    steps = [_without_nan(operands[at] - still[at]) for at in positions]
    return f, [still[at] for at in positions], steps


def _evaluate(equation: Any, operands: Sequence[Array]) -> Any:
    parameters = equation.primitive.get_bind_params(equation.params)
    return equation.primitive.bind(*operands, **parameters)


def _changed(value: Array, change: Array) -> Array:
    return value if change.dtype == jax.dtypes.float0 else value + _without_nan(change)


def _without_nan(zero: Array) -> Array:
    """Where an argument or a slope is infinite, the zero has become a NaN."""
    return jnp.where(jnp.isnan(zero), 0, zero)


def _no_cotangent(value: Array) -> Array:
    return jnp.zeros(value.shape, jax.dtypes.float0)
