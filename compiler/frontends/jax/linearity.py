"""Whether a jaxpr is linear in some of its arguments, as a derivative must be in its tangents."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.frontends.jax import calls, jaxprs, layout, primitives

Flags = Sequence[bool]  # for some values, whether each depends on the tangents

_IN_ALL_OPERANDS = {
    *"add add_any sub neg select_n convert_element_type reduce_precision reduce_sum cumsum".split(),
    *"gather dynamic_slice dynamic_update_slice scatter scatter-add scatter-sub".split(),
    *layout.RULES,
}
_PRODUCTS = {"mul": (0, 1), "dot_general": (0, 1), "fma": (0, 1), "fmuladd": (0, 1)}
_PRODUCTS |= {"scatter-mul": (0, 2)}  # each with the positions of its two factors
_DIVISORS = {"div": 1, "triangular_solve": 0}


class NotLinearError(Exception):
    """The message is the name of the primitive that is not."""


def dependent_results(jaxpr: Any, given: Flags) -> list[bool]:
    """Which results depend on the tangents. It raises if they do in a way that is not linear."""
    jaxpr, _ = jaxprs.opened(jaxpr)
    dependent = {id(each) for each, flag in zip(jaxpr.invars, given, strict=True) if flag}
    for equation in calls.needed_equations(jaxpr):
        flags = [id(each) in dependent for each in equation.invars]
        if any(flags):
            pairs = zip(equation.outvars, _through(equation, flags), strict=True)
            dependent.update(id(each) for each, flag in pairs if flag)
    return [id(each) in dependent for each in jaxpr.outvars]


def _through(equation: Any, flags: Flags) -> Flags:
    name, options = equation.primitive.name, equation.params
    if name == "scan":
        return _through_a_loop(options["jaxpr"], flags, *jaxprs.scan_counts(equation))
    if name == "cond":
        branches = [dependent_results(each, flags[1:]) for each in options["branches"]]
        return [any(each) for each in zip(*branches, strict=True)]
    if name == "custom_linear_solve":
        counts = options["const_lengths"]
        if any(flags[: sum(counts)]):
            raise NotLinearError(name)
        return dependent_results(options["jaxprs"].solve, flags[sum(counts) - counts.solve :])
    body = None if name in primitives.RULES else calls.body_of(equation)
    if body is not None:
        return dependent_results(body, flags)
    if not _is_linear(name, flags):
        raise NotLinearError(name)
    if name in layout.IDENTITIES_OF_SEVERAL:
        return flags
    if not all(np.issubdtype(each.aval.dtype, np.floating) for each in equation.outvars):
        raise NotLinearError(name)
    return [True] * len(equation.outvars)


def _is_linear(name: str, flags: Flags) -> bool:
    if name in _PRODUCTS:
        return not all(flags[at] for at in _PRODUCTS[name])
    if name in _DIVISORS:
        return not flags[_DIVISORS[name]]
    return name in _IN_ALL_OPERANDS


def _through_a_loop(body: Any, flags: Flags, fixed: int, carried: int) -> Flags:
    """A state depends on the tangents if it does after any number of steps."""
    carry = [*flags[fixed : fixed + carried]]
    while True:
        results = dependent_results(body, [*flags[:fixed], *carry, *flags[fixed + carried :]])
        joined = [before or after for before, after in zip(carry, results, strict=False)]
        if joined == carry:
            return [*carry, *results[carried:]]
        carry = joined
