"""The sets of inputs at which a function is checked. They are numbered from the timed ones, 0."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.nearby import NUDGE, nudged, other_than
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.directions import rms, summed_up
from gradmark.checking.summaries import NEAR_POINT
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import Operator

NEAR = {"float64": 1e-5, "float32": 1e-3}  # a stale answer is then just outside the tolerance

Reseed = Callable[[], InputValues | None]  # makes the problem's inputs with another seed


class Points:
    def __init__(
        self,
        function: ReferenceFunction,
        operator: Operator,
        timed: InputValues,
        reseed: Reseed | None = None,
    ) -> None:
        """Raises a CellError if no cell could be right about the function's value."""
        self.function, self._operator, self._reseed = function, operator, reseed
        self.timed = CheckPoint(function, operator, timed)
        _require_sound(function.first_value, self.timed.value)
        self._points, self._others = [self.timed], self._other_points(timed)

    def of(self, function: ReferenceFunction) -> "Points":
        """The same inputs, for another function."""
        return Points(function, self._operator, self.timed.inputs, self._reseed)

    def get(self, number: int) -> CheckPoint | None:
        """None if the function's domain has no room for so many."""
        if number == NEAR_POINT:
            return self._near_point
        while len(self._points) <= number:
            point = next(self._others, None)
            if point is None:
                return None
            self._points.append(point)
        return self._points[number]

    def _other_points(self, timed: InputValues) -> Iterator[CheckPoint]:
        """The first shows up a cached answer or a baked-in constant. The rest are off any kinks."""
        reseeded = self._reseed() if self._reseed else None
        if point := self._in_the_domain(other_than(timed, reseeded)):
            yield point
        for shrinkings in range(4):
            if point := self._in_the_domain(nudged(timed, NUDGE / 10**shrinkings)):
                yield point

    @cached_property
    def _near_point(self) -> CheckPoint | None:
        timed = self.timed.inputs
        amount = NEAR.get(timed.dtype or "float64")
        return self._in_the_domain(nudged(timed, amount)) if amount else None

    def _in_the_domain(self, inputs: InputValues) -> CheckPoint | None:
        if inputs.dtype and inputs.has_half_floats:  # or the cell would see other numbers
            inputs = inputs.cast(inputs.dtype)
        try:
            with np.errstate(all="ignore"):
                point = CheckPoint(self.function, self._operator, inputs, timed=self.timed)
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it ran at the timed inputs, so these are off its domain
            return None
        is_alike = point.value.size == self.timed.value.size
        return point if is_alike and np.isfinite(point.value).all() else None


def _require_sound(value: NumpyArray, again: NumpyArray) -> None:
    if not np.isfinite(value).all():
        bad = value[~np.isfinite(value)][0]
        raise CellError("error", Diagnostic("loss-is-not-finite", value=str(bad)))
    if rms(value - again) > max(1e-6 * rms(value), 1e-12):
        values = [f"{summed_up(each):.9g}" for each in (value, again)]  # the second may be NaN
        raise CellError("error", Diagnostic("loss-is-random", values=values))
