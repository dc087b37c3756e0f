"""The equations that bring their own derivative: custom rules, and `custom_linear_solve`.

JAX traces a rule, as it would for a gradient of the operands that move.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend import core

from gradmark.compiler.arrays import rules
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.jax import calls, jaxprs, linearity
from gradmark.compiler.frontends.jax.loops import Evaluate


def with_forward_rule(evaluate: Evaluate, equation: Any, args: list[Tensor]) -> list[Tensor]:
    """The tangents are computed of the operands themselves, which gives the rule's gradient."""
    moving, floats = [at for at, x in enumerate(args) if x.moves], float_results(equation)

    def with_tangents(*arrays: Any) -> list[Any]:
        primals, seeds = arrays[: len(args)], arrays[len(args) :]
        point = tuple(primals[at] for at in moving)
        f = of_some(equation, primals, moving)
        _, tangents, values = jax.jvp(f, point, seeds, has_aux=True)
        return [*values, *tangents]

    given = calls.specs(equation.invars)
    with refusing_by_name(equation):
        rule = calls.traced(with_tangents, [*given, *(given[at] for at in moving)])
        linearity.dependent_results(rule, [False] * len(args) + [True] * len(moving))
        found = evaluate(rule, [*map(rules.held, args), *(args[at] for at in moving)])
    values, tangents = found[: len(equation.outvars)], found[len(equation.outvars) :]
    for at, tangent in zip(floats, tangents, strict=True):
        values[at] = rules.ruled(values[at], tangent)
    return values


def with_reverse_rule(
    evaluate: Evaluate, equation: Any, args: list[Tensor], shapes: Sequence[Any]
) -> list[Tensor]:
    """`shapes` are those of its results."""
    moving, floats = [at for at, x in enumerate(args) if x.moves], float_results(equation)

    def with_cotangents(*arrays: Any) -> list[Any]:
        primals, seeds = arrays[: len(args)], arrays[len(args) :]
        f = of_some(equation, primals, moving)
        _, pull_back, values = jax.vjp(f, *(primals[at] for at in moving), has_aux=True)
        return [*values, *pull_back([*seeds])]

    results = [equation.outvars[at] for at in floats]
    seeds = [rules.placeholder(shapes[at], equation.outvars[at].aval.dtype) for at in floats]
    with refusing_by_name(equation):
        rule = calls.traced(with_cotangents, calls.specs([*equation.invars, *results]))
        found = evaluate(rule, [*map(rules.held, args), *seeds])
    values, cotangents = found[: len(shapes)], found[len(shapes) :]
    pulled = [*zip(cotangents, (args[at] for at in moving), strict=True)]
    made = rules.from_cotangents(name_of(equation), [values[at] for at in floats], seeds, pulled)
    for at, value in zip(floats, made, strict=True):
        values[at] = value
    return values


def float_results(equation: Any) -> list[int]:
    kinds = [each.aval.dtype for each in equation.outvars]
    return [at for at, dtype in enumerate(kinds) if jax.numpy.issubdtype(dtype, jax.numpy.floating)]


def of_some(equation: Any, primals: Sequence[Any], moving: Sequence[int]) -> calls.Function:
    """As a function of the operands that move, which gives its float results and then all."""
    call, floats = calls.as_function(equation), float_results(equation)

    def of_moving(*moved: Any) -> tuple[list[Any], list[Any]]:
        replaced = dict(zip(moving, moved, strict=True))
        values = call(*(replaced.get(at, each) for at, each in enumerate(primals)))
        return [values[at] for at in floats], values

    return of_moving


def name_of(equation: Any) -> str:
    if equation.primitive.name not in calls.WITH_A_RULE:
        return str(equation.primitive.name)
    return str(jaxprs.opened(equation.params["call_jaxpr"])[0].debug_info.func_name)


@contextmanager
def refusing_by_name(equation: Any) -> Iterator[None]:
    try:
        yield
    except linearity.NotLinearError as error:
        cause = f"which is not linear in the derivative that it is given (it uses {error})"
        rules.refuse(name_of(equation), cause)
    except UnsupportedError as error:
        rules.refuse(name_of(equation), f"as it has {error.what or error}")


def linear_solve(evaluate: Evaluate, equation: Any, args: list[Tensor]) -> list[Tensor]:
    """The x of `matvec(x) == b` has the tangent of `solve(b - matvec(x))`, with x held."""
    functions, counts = equation.params["jaxprs"], equation.params["const_lengths"]
    stream = iter(args)
    of_matvec, _, of_solve, of_transpose = ([next(stream) for _ in range(n)] for n in counts)
    b, of_solve = [*stream], [*map(rules.held, of_solve)]
    results = evaluate(functions.solve, [*of_solve, *map(rules.held, b)])
    results = [*map(rules.held, results)]  # any after the solution are auxiliary
    if not any(x.moves for x in [*of_matvec, *b]):
        return results
    if any(x.moves for x in of_matvec):
        products = evaluate(functions.matvec, [*of_matvec, *results[: len(b)]])
        b = [ours - product for ours, product in zip(b, products, strict=True)]
    with refusing_by_name(equation):
        # JAX's two solves are each other's transposes. A user's may be rough in different ways.
        if jaxprs.is_jaxs_own(functions.solve) or functions.transpose_solve is None:
            solve, constants = functions.solve, of_solve
        else:
            solve = _transposed(functions.transpose_solve, len(b))
            constants = [*map(rules.held, of_transpose)]
        linearity.dependent_results(solve, [False] * len(constants) + [True] * len(b))
    tangents = evaluate(solve, [*constants, *b])
    return [*map(rules.ruled, results[: len(b)], tangents), *results[len(b) :]]


def _transposed(solve: Any, count: int) -> Any:
    """Of a jaxpr that is linear in so many of its last arguments."""
    given = calls.specs(jaxprs.opened(solve)[0].invars)
    linearity.dependent_results(solve, [False] * (len(given) - count) + [True] * count)

    def transpose(*arrays: Any) -> Any:
        constants, b = arrays[:-count], arrays[-count:]
        function = core.jaxpr_as_fun(solve)
        _, pull_back = jax.vjp(lambda *x: function(*constants, *x)[:count], *b)
        return pull_back([*b])

    return calls.traced(transpose, given)
