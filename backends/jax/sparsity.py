"""Follows a seed through a jaxpr, into every branch and through any number of a loop's steps."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gradmark.backends.jax.sparsity_rules import labels_after
from gradmark.backends.sparsity.dependence import (
    CONSTANT,
    VARYING,
    Dependence,
    Labels,
    Traced,
    depends_on_values,
    filled,
)
from gradmark.backends.types import Arrays
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.problems.types import Array

# Each is a call of its one jaxpr.
_CALLS = """
    jit closed_call call eval_jaxpr checkpoint remat remat2 custom_jvp_call custom_vjp_call
    xla_metadata_call
""".split()


def follow(
    sets: Dependence, one_pass: Callable[..., Arrays], seed: Array, arrays: Arrays
) -> list[Labels]:
    floats = [each for each in arrays if _is_float(each)]

    def of_floats(seed: Array, *moving: Array) -> Arrays:
        stream = iter(moving)
        return one_pass(seed, *(next(stream) if _is_float(each) else each for each in arrays))

    try:
        closed = jax.make_jaxpr(of_floats)(seed, *floats)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise depends_on_values(
            "it asks Python about an array (compiled JAX needs where or cond there in any case)"
        ) from error
    given = [Traced(sets.seed), *(Traced(filled(each.shape, VARYING)) for each in floats)]
    return [each.labels for each in _run(sets, closed, given)]


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _constant(value: Any) -> Traced:
    return Traced(filled(np.shape(value), CONSTANT), value)


def _varying(labels: Labels) -> Traced:
    return Traced(np.maximum(labels, VARYING))


def _run(sets: Dependence, closed: Any, arguments: Sequence[Traced]) -> list[Traced]:
    jaxpr, constants = jaxprs.opened(closed)
    known = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
    known |= zip(jaxpr.invars, arguments, strict=True)

    def read(variable: Any) -> Traced:
        if isinstance(variable, core.Literal):
            return _constant(np.asarray(variable.val, getattr(variable.aval, "dtype", None)))
        return known[variable]

    for equation in jaxpr.eqns:
        results = _apply(sets, equation, [*map(read, equation.invars)])
        known |= zip(equation.outvars, results, strict=True)
    return [*map(read, jaxpr.outvars)]


def _apply(sets: Dependence, equation: Any, operands: list[Traced]) -> list[Traced]:
    name = equation.primitive.name
    results = [each.aval for each in equation.outvars]
    if name in _CALLS:
        [called] = jaxprs.inside(equation)
        return _run(sets, called, operands)
    if name in _CONTROL_FLOW:
        return _CONTROL_FLOW[name](sets, equation, operands)
    if not results:
        return []
    if all(each.is_constant for each in operands):
        return [*map(_constant, _evaluated(equation, operands))]
    if all(map(_is_float, results)) and not any(each.has_seed for each in operands):
        return [Traced(filled(each.shape, VARYING)) for each in results]
    labels = labels_after(sets, equation, operands)
    # An array of indices may be constant in part, as that of a batched gather is.
    if _is_float(results[0]) or labels[0].all():
        return [*map(_varying, labels)]
    return [*map(Traced, labels, _evaluated(equation, operands))]


def _evaluated(equation: Any, operands: list[Traced]) -> list[Any]:
    values = [
        np.zeros(variable.aval.shape, variable.aval.dtype) if each.value is None else each.value
        for each, variable in zip(operands, equation.invars, strict=True)
    ]
    result = equation.primitive.bind(*values, **equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def _either(sets: Dependence, *ways: list[Traced]) -> list[Traced]:
    columns = zip(*ways, strict=True)
    return [_varying(sets.unite(*(each.labels for each in column))) for column in columns]


def _cond(sets: Dependence, equation: Any, operands: list[Traced]) -> list[Traced]:
    (which, *given), branches = operands, equation.params["branches"]
    if which.is_constant:
        return _run(sets, branches[int(which.value)], given)
    return _either(sets, *(_run(sets, branch, given) for branch in branches))


def _while(sets: Dependence, equation: Any, operands: list[Traced]) -> list[Traced]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state = operands[second:]

    def step() -> list[Traced]:
        return _run(sets, params["body_jaxpr"], [*operands[first:second], *state])

    while (going := _run(sets, params["cond_jaxpr"], [*operands[:first], *state])[0]).is_constant:
        if not np.any(going.value):
            return state
        state = step()
    state, before = _either(sets, state), -1
    while (size := sum(int(sets.sizes(each.labels).sum()) for each in state)) > before:
        state, before = _either(sets, state, step()), size
    return state


def _scan(sets: Dependence, equation: Any, operands: list[Traced]) -> list[Traced]:
    params = equation.params
    fixed, carried = jaxprs.scan_counts(equation)
    carry, xs = operands[fixed : fixed + carried], operands[fixed + carried :]
    xs = [
        Traced(x.labels, np.asarray(x.value)) if _has_numbers(x) else _varying(x.labels) for x in xs
    ]
    ys = [np.empty(each.aval.shape, np.int32) for each in equation.outvars[carried:]]
    values: list[dict[int, Any]] = [{} for _ in ys]
    for at in range(params["length"])[:: -1 if params["reverse"] else 1]:
        row = [Traced(x.labels[at, ...], None if x.value is None else x.value[at]) for x in xs]
        results = _run(sets, params["jaxpr"], [*operands[:fixed], *carry, *row])
        carry = results[:carried]
        for labels, known, y in zip(ys, values, results[carried:], strict=True):
            labels[at] = y.labels
            known |= {at: y.value} if _has_numbers(y) else {}
    return [*carry, *map(_stacked, ys, values)]


def _has_numbers(traced: Traced) -> bool:
    """A random key has none."""
    return traced.value is not None and not jnp.issubdtype(traced.value.dtype, jax.dtypes.extended)


def _stacked(labels: Labels, rows: dict[int, Any]) -> Traced:
    if not 0 < len(labels) == len(rows):
        return _varying(labels)
    return Traced(labels, np.stack([rows[at] for at in sorted(rows)]))


_CONTROL_FLOW = {"cond": _cond, "while": _while, "scan": _scan}
