"""A jaxpr, the engine that may stand in for it, and the `vmap`s around the two."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend import core

from gradmark.acceleration.jax.engines import Engine, Flat


class Use(Enum):
    """What is asked of a program. Each has a race of its own."""

    VALUE = "value"
    GRADIENT = "gradient"  # for each member of a batch, as in vmap(grad(f))
    SUMMED_GRADIENT = "summed gradient"  # of a batch's total, as in grad of vmap(f).sum()


class Batch(NamedTuple):
    size: int
    is_mapped: tuple[bool, ...]  # for each input, along its first axis


@dataclass(frozen=True, eq=False)
class Program:
    jaxpr: Any  # the variables are its first inputs, and the value is its first output
    variables: int
    engine: Engine
    judge: Callable[["Program", Use], bool]
    batches: tuple[Batch, ...] = ()  # the innermost first

    def __repr__(self) -> str:
        return f"kernel {self.engine.key[:8]}"

    def wins(self, use: Use) -> bool:
        """Whether the engine has passed the check and won the race, which may be held now."""
        return self.judge(self, use)

    def in_batch(self, batch: Batch) -> "Program":
        return replace(self, batches=(*self.batches, batch))

    @property
    def members(self) -> int:
        return math.prod(batch.size for batch in self.batches)

    @property
    def input_avals(self) -> list[Any]:
        return [
            _with_axes(aval, [it.size for it in self.batches if it.is_mapped[at]])
            for at, aval in enumerate(self.jaxpr.in_avals)
        ]

    def result_avals(self, use: Use) -> list[Any]:
        sizes = [it.size for it in self.batches]
        outputs = [_with_axes(aval, sizes) for aval in self.jaxpr.out_avals]
        if use is Use.VALUE:
            return outputs
        if use is Use.SUMMED_GRADIENT:
            return outputs + self.input_avals[: self.variables]
        return outputs + [_with_axes(it, sizes) for it in self.jaxpr.in_avals[: self.variables]]

    def original(self, use: Use) -> Flat:
        """The outputs and then any gradients, as JAX computes them."""
        f: Flat = core.jaxpr_as_fun(self.jaxpr)
        if use is Use.VALUE:
            return self._mapped(f)
        if use is Use.SUMMED_GRADIENT:
            return partial(_with_gradient, self._mapped(f), self.variables)
        return self._mapped(partial(_with_gradient, f, self.variables))

    def compiled(self, use: Use) -> Flat:
        """The same, as the engine computes them."""
        if use is Use.SUMMED_GRADIENT:
            return self._summed
        f = self.engine.value_only if use is Use.VALUE else self.engine.with_gradient
        assert f is not None
        dtypes = [aval.dtype for aval in self.result_avals(use)]
        return self._mapped(
            lambda *arrays: [*map(jax.lax.convert_element_type, f(*arrays), dtypes)]
        )

    def shared_axes(self, variable: int) -> tuple[int, ...]:
        """Of its gradients: the batches whose members all have the same variable."""
        outermost_first = enumerate(reversed(self.batches))
        return tuple(axis for axis, batch in outermost_first if not batch.is_mapped[variable])

    def _summed(self, *arrays: Any) -> list[Any]:
        results, count = self.compiled(Use.GRADIENT)(*arrays), len(self.jaxpr.out_avals)
        gradients = [it.sum(self.shared_axes(at)) for at, it in enumerate(results[count:])]
        return [*results[:count], *gradients]

    def _mapped(self, f: Flat) -> Flat:
        for batch in self.batches:
            f = jax.vmap(f, tuple(0 if it else None for it in batch.is_mapped))
        return f


def _with_axes(aval: Any, innermost_first: Sequence[int]) -> Any:
    shape = (*reversed(innermost_first), *aval.shape)
    return jax.core.ShapedArray(shape, aval.dtype, weak_type=aval.weak_type)


def _with_gradient(f: Flat, count: int, *arrays: Any) -> list[Any]:
    def total(variables: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        outputs = f(*variables, *arrays[count:])
        return outputs[0].sum(), outputs

    gradients, outputs = jax.grad(total, has_aux=True)(arrays[:count])
    return [*outputs, *gradients]
