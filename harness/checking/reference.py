"""The reference: the problem's own function, at the timed inputs and at others like them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.check_point import CheckPoint
from gradmark.checking.comparison import Tolerances
from gradmark.checking.directions import rms
from gradmark.checking.judge import judge, summed_up
from gradmark.checking.nearby import NUDGE, nudged, other_than
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.verdicts import NEAR_POINT, Verdict
from gradmark.errors import CellError
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import Operator

REPEATABLE = 1e-6
NEAR = {"float64": 1e-5, "float32": 1e-3}  # a stale answer is then just outside the tolerance


class Reference:
    """Its points are numbered from the timed one, 0."""

    def __init__(
        self,
        function: ReferenceFunction,
        operator: Operator,
        timed: InputValues,
        reseeded: Callable[[], InputValues | None],
        budget_s: float,
    ) -> None:
        self._function, self._operator, self._budget_s = function, operator, budget_s
        self._points = [CheckPoint(function, operator, timed, is_timed=True)]
        _require_sound(function.first_value, self._points[0].value)
        self._others = self._other_points(timed, reseeded)

    @property
    def stops_a_gradient(self) -> bool:
        return self._points[0].nearby.stops_a_gradient

    def inputs(self, number: int) -> InputValues | None:
        """None if the function's domain has no room for so many points."""
        point = self._point(number)
        return point.point if point else None

    def _point(self, number: int) -> CheckPoint | None:
        if number == NEAR_POINT:
            return self._near_point
        while len(self._points) <= number:
            if (point := next(self._others, None)) is None:
                return None
            self._points.append(point)
        return self._points[number]

    def judge(self, outcome: Outcome, number: int, tolerances: Tolerances) -> Verdict:
        point, timed = self._point(number), self._points[0]
        assert point
        verdict = judge(outcome, point, tolerances, self._budget_s)
        notes = point.nearby.notes
        if point.nearby.holds_a_librarys_stop and (verdict.fault or verdict.doubtful):
            # A solver may stop a gradient only because it has a derivative rule of its own.
            free = judge(outcome, point.without_libraries_stops, tolerances, self._budget_s)
            if not (free.fault or free.doubtful) or (free.fault and not verdict.fault):
                verdict, notes = free, point.without_libraries_stops.nearby.notes
        visible = 100 * tolerances.epsilon * rms(timed.value)
        moved = outcome.value is not None and rms(point.value - timed.value) > visible
        moved &= rms(timed.value) > 1e3 * tolerances.epsilon  # or it may be all round-off
        return replace(verdict, notes=[*notes, *verdict.notes], value_moved=moved)

    def _other_points(
        self, timed: InputValues, reseeded: Callable[[], InputValues | None]
    ) -> Iterator[CheckPoint]:
        """The first shows up a cached answer or a baked-in constant. The rest are off any kinks."""
        for amount in (None, *(NUDGE / 10**k for k in range(4))):
            inputs = nudged(timed, amount) if amount else other_than(timed, reseeded())
            if timed.dtype and timed.has_half_floats:  # or the cell would see other numbers
                inputs = inputs.cast(timed.dtype)
            if point := self._in_the_domain(inputs):
                yield point

    @cached_property
    def _near_point(self) -> CheckPoint | None:
        timed = self._points[0].point
        amount = NEAR.get(timed.dtype or "float64")
        return self._in_the_domain(nudged(timed, amount)) if amount else None

    def _in_the_domain(self, inputs: InputValues) -> CheckPoint | None:
        try:
            with np.errstate(all="ignore"):
                point = CheckPoint(self._function, self._operator, inputs, is_timed=False)
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it ran at the timed point, so this is off its domain
            return None
        is_alike = point.value.size == self._points[0].value.size
        return point if is_alike and np.isfinite(point.value).all() else None


def _require_sound(value: NumpyArray, again: NumpyArray) -> None:
    if not np.isfinite(value).all():
        bad = value[~np.isfinite(value)][0]
        raise CellError(
            "error", f"the loss is {bad}, and must be finite: keep the inputs in its domain"
        )
    if rms(value - again) > max(REPEATABLE * rms(value), 1e-12):
        raise CellError(
            "error",
            f"the loss is random: two calls gave {summed_up(value):.9g} and "
            f"{summed_up(again):.9g}. Draw from PyTorch's or NumPy's global generator, or from a "
            f"key, which the check can hold fixed; or draw in the inputs function",
        )
