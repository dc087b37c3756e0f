"""For each operator: what is differenced, and how a cell's derivative gives the same slopes."""

from dataclasses import dataclass

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.differences import Directions
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.inputs.vectors import flatten
from gradmark.problems.operators import Operator


@dataclass(frozen=True)
class Target:
    operator: Operator
    point: InputValues

    @property
    def has_input_lines(self) -> bool:
        """Whether the derivative has a part for each entry of the variables."""
        return self.operator.name != "jvp"

    def differenced(self, value: NumpyArray) -> NumpyArray:
        """Of the function's value, what the derivative is that of."""
        if self.operator.seed == "cotangent":
            return np.asarray(self._cotangent() @ value.ravel() / self._cotangent_norm())
        return value.reshape(()) if self.operator.needs_scalar else value.ravel()

    def directions(self, count: int, entries: NumpyArray | None = None) -> Directions:
        if self.operator.order == 2:
            return Directions(count, entries=entries, across=flatten(self.point.seeds))
        leading = None if self.has_input_lines else flatten(self.point.seeds)
        return Directions(count, entries=entries, leading=leading)

    def slopes_of(self, outcome: Outcome, directions: Directions) -> NumpyArray:
        """As `Slopes.values` has them, or that part of them which `covered` picks."""
        derivative, lines = outcome.derivative or [], outcome.lines
        x = flatten(self.point.variables)
        if not self.has_input_lines:
            return directions.unit(x) * flatten(derivative)[None]
        flat = flatten(derivative, None if lines is None else len(lines))
        if outcome.pushed:
            return np.array([direction[lines] @ flat for direction in directions.at(x)])
        if self.operator.order == 2:
            if lines is not None:
                rows, flat = flat, np.zeros_like(x)
                flat[lines] = rows @ flatten(self.point.seeds)
            flat = flat * directions.unit(x)
        elif self.operator.seed == "cotangent":
            flat = flat / self._cotangent_norm()
        return np.array([flat @ direction for direction in directions.at(x)])

    def covered(self, outcome: Outcome, slopes: NumpyArray) -> NumpyArray:
        if not self.has_input_lines:
            return slopes[:1]
        return slopes[:, outcome.lines] if self.holds_output_rows(outcome) else slopes

    def holds_output_rows(self, outcome: Outcome) -> bool:
        return outcome.lines is not None and not outcome.pushed and self.operator.order == 1

    def _cotangent(self) -> NumpyArray:
        return flatten(self.point.seeds)

    def _cotangent_norm(self) -> float:
        return float(np.linalg.norm(self._cotangent()))
