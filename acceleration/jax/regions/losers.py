"""A race of each region alone, so that one that is slower than JAX spoils no other."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from gradmark.acceleration import racing
from gradmark.acceleration.jax.regions.flat import Flat, StageFunction
from gradmark.acceleration.jax.regions.region import Region
from gradmark.acceleration.partition import Stage
from gradmark.compiler.runtime.cache import default_cache, key_of

SIZE_STEP = 8  # a verdict holds among lengths that promise the same power of this


def losers(
    flat: Flat, stages: Sequence[Stage], regions: dict[int, Region], arrays: Sequence[Any] | None
) -> list[int]:
    """Of the positions of the regions. Without `arrays`, only earlier races count."""
    keys = {at: _key_of(region) for at, region in regions.items()}
    has_lost: dict[int, bool | None] = {at: default_cache().get(key) for at, key in keys.items()}
    unknown = [at for at in regions if has_lost[at] is None]
    if unknown and arrays is not None:
        with jax.core.eval_context():  # the function may be first met while it is traced
            values = _values(flat, stages, [stages[at] for at in unknown], arrays)
            for at in unknown:
                has_lost[at] = _loses(flat, regions[at], values)
                default_cache().put(keys[at], has_lost[at])
    return [at for at in regions if has_lost[at]]


def _key_of(region: Region) -> str:
    size = round(math.log(region.stage.saved_s, SIZE_STEP))
    return key_of("a region's race", jax.__version__, region.keys, region.threads, size)


def _values(
    flat: Flat, stages: Sequence[Stage], raced: Sequence[Stage], arrays: Sequence[Any]
) -> dict[int, Any]:
    """The regions' own inputs and outputs, since the time of a gather or a loop depends on them."""
    wanted = {it for stage in raced for it in [*stage.inputs, *stage.outputs]}

    def compute(*arrays: Any) -> dict[int, Any]:
        values = flat.values([(stage, flat.function_of(stage)) for stage in stages], arrays)
        return {number: values[number] for number in wanted}

    found: dict[int, Any] = jax.jit(compute)(*arrays)
    return found


def _loses(flat: Flat, region: Region, values: dict[int, Any]) -> bool:
    inputs = [values[number] for number in region.stage.inputs]
    cotangents = [jax.numpy.ones_like(values[it]) for it in region.stage.outputs[: region.seeds]]

    def runner(function: StageFunction) -> racing.Run:
        @jax.jit
        def both_passes(inputs: list[Any], cotangents: list[Any]) -> Any:
            def seeded(*variables: Any) -> tuple[list[Any], list[Any]]:
                outputs = function(*variables, *inputs[region.variables :])
                return outputs[: region.seeds], outputs

            _, pull_back, outputs = jax.vjp(seeded, *inputs[: region.variables], has_aux=True)
            return outputs, pull_back(cotangents)

        def run(count: int) -> None:
            for _ in range(count):
                jax.block_until_ready(both_passes(inputs, cotangents))

        return run

    own_s, new_s = racing.race(runner(flat.function_of(region.stage)), runner(region))
    return new_s >= own_s
