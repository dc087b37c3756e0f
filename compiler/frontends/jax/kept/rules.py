"""An equation with a rule, as the programs that JAX itself would run for its derivatives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from gradmark.compiler.arrays import subprograms
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.subprograms import Subprogram
from gradmark.compiler.frontends.jax import calls, custom_rules, jaxprs
from gradmark.compiler.frontends.jax.loops import Evaluate

# A rule usually calls its own function. That call gets the rule too, but the next one does not.
HIGHEST_ORDER = 2


def with_rule(
    evaluate: Callable[..., list[Tensor]], equation: Any, args: list[Tensor], order: int
) -> list[Tensor]:
    """It is differentiated up to that order, which `evaluate` takes as the reader's does."""
    evaluate_rule = partial(evaluate, order=order - 1)
    moving = [at for at, x in enumerate(args) if x.moves]
    operands = subprograms.parameters_for(args)
    given = calls.specs(equation.invars)
    with custom_rules.refusing_by_name(equation):
        values = evaluate(calls.traced(calls.as_function(equation), given), operands, order=0)
        if not custom_rules.float_results(equation):
            return subprograms.copied(values, dict(zip(operands, args, strict=True)))
        forward, backward = _reverse_rule(evaluate_rule, equation, operands, moving)
        tangents = None
        if not _has_a_reverse_rule(equation):
            tangents = _forward_rule(evaluate_rule, equation, operands, moving)
    name, value = custom_rules.name_of(equation), Subprogram(operands, values)
    is_nested = order < HIGHEST_ORDER  # then only its first derivative is ever taken
    highest = HIGHEST_ORDER if is_nested or _is_right_again(equation, forward) else 1
    callee = subprograms.WithRule(name, value, forward, backward, tuple(moving), highest, tangents)
    return subprograms.called(callee, args)


def _is_right_again(equation: Any, forward: Subprogram) -> bool:
    """In a second derivative, JAX differentiates the rule's values, and others follow the rule.

    The two agree if the rule gets its values from its own function, or is a primitive's own.
    """
    if equation.primitive.name not in calls.WITH_A_RULE:
        return True
    values = [forward.results[at] for at in custom_rules.float_results(equation)]
    return all(x.op == "call" and isinstance(x.detail[0], subprograms.WithRule) for x in values)


def _has_a_reverse_rule(equation: Any) -> bool:
    """JAX has no forward mode for such a function."""
    inner = (each for jaxpr in jaxprs.inside(equation) for each in jaxprs.primitives_in(jaxpr))
    return any(each.name == "custom_vjp_call" for each in (equation.primitive, *inner))


def _reverse_rule(
    evaluate: Evaluate, equation: Any, operands: Sequence[Tensor], moving: Sequence[int]
) -> tuple[Subprogram, Subprogram]:
    """The function that `jax.vjp` gives is a tree, whose leaves are the residuals."""
    floats = custom_rules.float_results(equation)

    def forward(*primals: Any) -> Any:
        f = custom_rules.of_some(equation, primals, moving)
        _, pull_back, values = jax.vjp(f, *(primals[at] for at in moving), has_aux=True)
        return values, pull_back

    def backward(pull_back: Any, cotangents: Sequence[Any]) -> Any:
        return pull_back([cotangents[at] for at in floats])

    traced, (values, pull_back) = jax.make_jaxpr(forward, return_shape=True)(
        *calls.specs(equation.invars)
    )
    results = evaluate(calls.pruned(traced), operands)
    residuals = subprograms.parameters_for(results[len(values) :])
    parameters = [*residuals, *(subprograms.parameter(it.shape, it.dtype) for it in values)]
    pulled = evaluate(calls.traced(backward, [pull_back, values]), parameters)
    return Subprogram(operands, results), Subprogram(parameters, pulled)


def _forward_rule(
    evaluate: Evaluate, equation: Any, operands: Sequence[Tensor], moving: Sequence[int]
) -> Subprogram:
    def tangents(primals: Sequence[Any], seeds: Sequence[Any]) -> Any:
        f = custom_rules.of_some(equation, primals, moving)
        return jax.jvp(f, [primals[at] for at in moving], seeds, has_aux=True)[1]

    given = calls.specs(equation.invars)
    parameters = [*operands, *subprograms.parameters_for([operands[at] for at in moving])]
    traced = calls.traced(tangents, [given, [given[at] for at in moving]])
    return Subprogram(parameters, evaluate(traced, parameters))
