"""The reference function's values around one set of inputs."""

import math

import numpy as np

from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.stops import hold_stops
from gradmark.checking.slopes.directions import Direction, real_entries
from gradmark.problems.inputs.values import InputValues, NumpyArray


class Neighbourhood:
    def __init__(
        self, function: ReferenceFunction, inputs: InputValues, hold_libraries: bool
    ) -> None:
        """It evaluates the function at `inputs`, and raises whatever that raises."""
        self.start = [real_entries(each) for each in inputs.variables]
        self._moved = inputs.widened()  # its variables are overwritten for each evaluation
        self._buffers = [real_entries(each) for each in self._moved.variables]
        self._displaced: set[int] = set()
        self.held = hold_stops(function, self._moved, hold_libraries)
        self.value = self.held.value

    def at(self, *moves: tuple[Direction, float]) -> NumpyArray:
        """The flattened value, so far along each direction. NaN if that is off its domain."""
        for variable in self._displaced:
            self._buffers[variable][...] = self.start[variable]
        self._displaced = {piece.variable for direction, _ in moves for piece in direction}
        for direction, step in moves:
            for variable, entries, values, factor in direction:
                self._buffers[variable][entries] += np.multiply(values, step * factor, dtype=float)
        try:
            with np.errstate(all="ignore"):
                return self.held.evaluate(self._moved).reshape(self.value.size)
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it ran at the inputs themselves
            return np.full(self.value.size, math.nan)

    def along(self, direction: Direction, step: float) -> NumpyArray:
        return self.at((direction, step)) if direction else self.value.ravel()
