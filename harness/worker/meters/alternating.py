"""Calls on ever new inputs, for code that a cache or a warm start makes quicker on repeats."""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.step import StatefulCall
from gradmark.backends.types import Call
from gradmark.problems.inputs.values import InputValues
from gradmark.worker.meters import timing

TRIALS = 12
MAX_MISSES = 2  # of the trials, so many may be disturbed
TRIALS_OF_A_LONG_CALL = 3  # of which none may miss
SPEED_UP = 1.5
LONG_CALL_S = 0.05  # a disturbance seldom hides a speed-up of a call so long
MAX_SHRINKING = {"float64": 1e-3, "float32": 1e-3, "float16": 0.02, "bfloat16": 0.1}
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly modulo 1, and never come back


class AlternatingCall(StatefulCall):
    """It takes the points in turn. Each is shrunk a little, so that no call repeats another."""

    def __init__(self, bound: BoundCall, points: Sequence[InputValues]) -> None:
        """The first of the points is the one that the call is bound to."""
        super().__init__(self._move_on, shares_state=True)
        self._bound, self._points = bound, points
        self._count = itertools.count(secrets.randbelow(1 << 20))  # a cache may outlive this call

    def _move_on(self) -> Call:
        number = next(self._count)
        self._move_to(self._points[number % len(self._points)], number)
        return self._bound.call

    def _move_to(self, point: InputValues, number: int) -> None:
        factor = 1 - MAX_SHRINKING[self._bound.dtype] * (number * GOLDEN_RATIO % 1)
        shrunk = point.with_variables([np.asarray(x * factor) for x in point.variables])
        self._bound.move_to(shrunk.cast(self._bound.dtype))

    @contextmanager
    def moving(self) -> Iterator[Call]:
        """Afterwards, the bound call has its own inputs again."""
        try:
            yield self
        finally:
            self._bound.move_to(self._points[0])

    def is_quicker_when_repeated(self, repeat_s: float) -> bool:
        """Whether, time after time, a call at new inputs takes far longer than the next there."""
        with self.moving():
            try:
                if repeat_s < LONG_CALL_S:
                    return self._wins(TRIALS, MAX_MISSES)
                # One call clears most code, so that a slow cell keeps its time for the samples.
                is_suspect = self._seconds_at(next(self._count)) > SPEED_UP * repeat_s
                return is_suspect and self._wins(TRIALS_OF_A_LONG_CALL, max_misses=0)
            except (ArithmeticError, AssertionError, RuntimeError, ValueError):
                return False  # those inputs are off its domain

    def _wins(self, trials: int, max_misses: int) -> bool:
        adapter = self._bound.operation.adapter
        news, repeats, misses, compiled = [], [], 0, adapter.compilations()
        for number in itertools.islice(self._count, trials):
            news.append(self._seconds_at(number))
            repeats.append(self._seconds_at(number))
            if adapter.compilations() > compiled:  # a compiler's cache is no cache of answers
                return False
            if news[-1] < SPEED_UP * repeats[-1]:
                misses += 1
            if misses > max_misses:
                return False
        return min(news) > SPEED_UP * min(repeats)

    def _seconds_at(self, number: int) -> float:
        self._move_to(self._points[0], number)  # a repeat too, so both find the CPU's caches alike
        return timing.seconds_per_call(self._bound.call)
