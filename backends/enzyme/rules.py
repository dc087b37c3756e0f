"""Stops and custom rules, as code whose derivative in Enzyme is the one that they ask for."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.lax import stop_gradient

from gradmark.backends.enzyme.operations import ignore_p
from gradmark.problems.types import Array


def stop(order: int, x: Array) -> Array:
    return ignore_p.bind(x, is_lasting=order > 1)


def held(equation: Any, moves: Sequence[bool], order: int, *operands: Array) -> Any:
    """Enzyme would want the derivative even of an operation whose result is stopped."""
    pairs = zip(operands, moves, strict=True)
    return _evaluate(equation, [stop(order, it) if is_moving else it for it, is_moving in pairs])


def _evaluate(equation: Any, operands: Sequence[Array]) -> Any:
    parameters = equation.primitive.get_bind_params(equation.params)
    return equation.primitive.bind(*operands, **parameters)


def custom_jvp(equation: Any, moves: Sequence[bool], order: int, *operands: Array) -> list[Array]:
    """f(x) + rule(x, dx), where x is held and dx is a zero that moves as x does.

    The rule is linear in dx, so Enzyme's reverse mode transposes it. Taken half way along dx, it
    gives second derivatives too.
    """
    if order == 0:  # a linear function's rule has called the function on the tangent
        return core.jaxpr_as_fun(equation.params["call_jaxpr"])(*operands)
    still = stop_gradient(operands)
    positions = [at for at, is_moving in enumerate(moves) if is_moving]

    def f(*variables: Array) -> Any:
        moved = dict(zip(positions, variables, strict=True))
        return _evaluate(equation, [moved.get(at, it) for at, it in enumerate(still)])

    point = [still[at] for at in positions]
    steps = [_finite(operands[at] - still[at]) for at in positions]
    values, changes = jax.jvp(f, point, steps)
    if order == 2:
        _, changes = jax.jvp(f, [x + dx / 2 for x, dx in zip(point, steps, strict=True)], steps)
    return [
        value if change.dtype == jax.dtypes.float0 else value + _finite(change)
        for value, change in zip(values, changes, strict=True)
    ]


def _finite(zero: Array) -> Array:
    """Where an argument or a slope is infinite, the zero has become a NaN."""
    return jnp.where(jnp.isnan(zero), 0, zero)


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
