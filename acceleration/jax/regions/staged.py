"""A function as stages, of which kernels compute some and JAX the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradmark.acceleration.jax.regions.flat import Flat, StageFunction, value_and_gradients
from gradmark.acceleration.jax.regions.region import Region
from gradmark.acceleration.partition import Stage
from gradmark.acceleration.parts import Part
from gradmark.compiler.runtime.cache import key_of


@dataclass(frozen=True)
class Staged:
    """Call it with the arrays, for the value, the auxiliary outputs and the gradients."""

    flat: Flat
    variables: int
    stages: Sequence[Stage]
    regions: dict[int, Region]  # by their positions among the stages
    reason: str  # what is left to JAX, and why

    def __call__(self, *arrays: Any) -> list[Any]:
        run = partial(self.flat.run, [*map(self._computed, range(len(self.stages)))])
        return value_and_gradients(run, self.variables, arrays)

    def _computed(self, at: int) -> tuple[Stage, StageFunction]:
        if at in self.regions:
            return self.regions[at].stage, self.regions[at]
        return self.stages[at], self.flat.function_of(self.stages[at])

    @property
    def parts(self) -> list[Part]:
        return [region.part for region in self.regions.values()]

    @property
    def key(self) -> str:
        """Of the kernels and how they are joined. It is the same at any lengths that they serve."""
        return key_of(self.flat.wiring, [region.keys for region in self.regions.values()])
