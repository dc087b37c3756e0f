"""A function's traces at other lengths, from which a region's kernel learns to take any."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradmark.acceleration.jax.regions.flat import Flat

Shape = tuple[int, ...]
Retrace = Callable[[Sequence[Shape]], Any]  # the closed jaxpr at these shapes of its arguments

MAX_FREE_ARGUMENTS = 4
MAX_TRACES = 24


class Lengths:
    """A region can depend on a length that none of its own inputs has, as a mean's divisor does.

    So its kernels also take *rulers*: empty arrays that have the axes of the function's largest
    data. The rulers' shapes say which trace of the function is meant.
    """

    def __init__(self, flat: Flat, variables: int, retrace: Retrace | None) -> None:
        self.flat, self._retrace = flat, retrace
        self._shapes = shapes = [each.aval.shape for each in flat.arguments]
        data = [at for at in range(variables, len(shapes)) if shapes[at]]
        data.sort(key=lambda at: math.prod(shapes[at]), reverse=True)
        self._free = sorted(data[:MAX_FREE_ARGUMENTS]) if retrace else []
        self.rulers = [np.empty((*shapes[at], 0), bool) for at in self._free]
        self._flats: dict[tuple[Shape, ...], Flat | None] = {tuple(shapes): flat}

    def flat_at(self, rulers: Sequence[Any]) -> Flat:
        """It raises ValueError if the function has other equations there, or fails."""
        changed = {at: ruler.shape[:-1] for at, ruler in zip(self._free, rulers, strict=True)}
        shapes = tuple(changed.get(at, shape) for at, shape in enumerate(self._shapes))
        if self._retrace and shapes not in self._flats and len(self._flats) <= MAX_TRACES:
            self._flats[shapes] = None  # so that a trace that fails is not tried again
            self._flats[shapes] = Flat(self._retrace(shapes))
        flat = self._flats.get(shapes)
        if flat is None or flat.wiring != self.flat.wiring:
            raise ValueError("the function has other equations at these lengths")
        return flat
