"""A function in a compiled loop, for its check and its race."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gradmark.acceleration.jax.engines import Flat
from gradmark.acceleration.jax.program import Program, Use
from gradmark.acceleration.jax.tracing import spec_of
from gradmark.acceleration.trial import Runner
from gradmark.compiler.frontends.jax.reader import refuse_effects


def runner_of(f: Flat, program: Program, use: Use, arrays: Sequence[Any]) -> Runner:
    """XLA compiles once for both of its functions, when one is first called."""
    loop = _Loop(f, program, use, arrays)
    return Runner(loop.evaluate, loop.run)


class _Loop:
    def __init__(self, f: Flat, program: Program, use: Use, arrays: Sequence[Any]) -> None:
        self._f, self._program, self._arrays = f, program, arrays
        self._result_avals = program.result_avals(use)

    def evaluate(self, arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results = [*map(np.asarray, self._compiled(np.int32(1), *arrays))]
        count = len(self._program.jaxpr.out_avals)
        return results[:count], results[count:]

    def run(self, count: int) -> None:
        jax.block_until_ready(self._compiled(np.int32(count), *self._placed))

    @cached_property
    def _placed(self) -> Any:
        return jax.device_put(self._arrays)

    @cached_property
    def _compiled(self) -> Any:
        specs = map(spec_of, self._program.input_avals)
        traced = jax.jit(self._repeated).trace(np.int32(1), *specs)
        refuse_effects(traced.jaxpr)  # a custom rule may have one
        return traced.lower().compile()

    def _repeated(self, count: Any, *arrays: Any) -> Any:
        """XLA cannot tell that the variables stay the same, as they do not in an optimiser.

        So it must do every step, but may hoist what depends on the data alone.
        """
        variables, data = arrays[: self._program.variables], arrays[self._program.variables :]

        def step(at: Any, state: Any) -> Any:
            results = self._f(*state[0], *data)
            value = results[0].reshape(-1)[0]
            moved = [jax.lax.select(at > count, jax.lax.full_like(x, value), x) for x in state[0]]
            return moved, [*results]

        blank = [jax.lax.full(it.shape, 0, it.dtype) for it in self._result_avals]
        return jax.lax.fori_loop(np.int32(0), count, step, ([*variables], blank))[1]
