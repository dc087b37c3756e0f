"""Which of a region's inputs and outputs the gradient passes through.

JAX's own reverse pass is watched to find out. A cotangent of zeros in place of none would not do:
it turns into NaN at an infinite slope, as of a norm that is only an auxiliary output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from gradmark.acceleration.jax.regions.flat import Flat, StageFunction, value_and_gradients
from gradmark.acceleration.partition import Stage
from gradmark.compiler.frontends.jax import calls


@dataclass(frozen=True)
class Activity:
    """The inputs and the outputs that get a cotangent."""

    inputs: set[int] = field(default_factory=set)
    outputs: set[int] = field(default_factory=set)


def activities(flat: Flat, stages: Sequence[Stage], variables: int) -> list[Activity]:
    found = [Activity() for _ in stages]
    functions = [
        _watched(flat, stage, activity) if stage.is_region else flat.function_of(stage)
        for stage, activity in zip(stages, found, strict=True)
    ]
    run = partial(flat.run, [*zip(stages, functions, strict=True)])
    jax.eval_shape(partial(value_and_gradients, run, variables), calls.specs(flat.arguments))
    return found


def _watched(flat: Flat, stage: Stage, activity: Activity) -> StageFunction:
    def tapped(arrays: Sequence[Any], values: Sequence[int], active: set[int]) -> list[Any]:
        return [_tapped(x, partial(active.add, it)) for x, it in zip(arrays, values, strict=True)]

    def function(*inputs: Any) -> list[Any]:
        outputs = flat.function_of(stage)(*tapped(inputs, stage.inputs, activity.inputs))
        return tapped(outputs, stage.outputs, activity.outputs)

    return function


def _tapped(x: Any, on_cotangent: Callable[[], None]) -> Any:
    if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
        return x

    def backward(_: None, cotangent: Any) -> tuple[Any]:
        if isinstance(cotangent, SymbolicZero):
            return (None,)
        on_cotangent()
        return (cotangent,)

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x.value, None), backward, symbolic_zeros=True)
    return identity(x)
