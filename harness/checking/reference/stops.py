"""The function whose slope at some inputs is what AD should give there.

That is the function itself, unless it stops a gradient. Then whatever it stopped at those inputs is
held fixed, by playing those values back in order.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.tracing import Frames, stack
from gradmark.checking.doubts import at_lines
from gradmark.checking.findings import Note
from gradmark.checking.reference import stand_ins
from gradmark.checking.reference.function import ReferenceFunction
from gradmark.checking.reference.nearby import nudged
from gradmark.checking.slopes.directions import rms
from gradmark.diagnostics import Diagnostic, Line
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.source_lines import is_called_by_a_library, users_line

Evaluate = Callable[[InputValues], NumpyArray]


@dataclass(frozen=True)
class HeldFunction:
    evaluate: Evaluate
    value: NumpyArray  # at the inputs themselves
    notes: tuple[Note, ...] = ()
    holds_anything: bool = False
    stops_a_gradient: bool = False  # so that the derivative is not the full one
    holds_a_librarys_stop: bool = False


class _Recorder:
    """A stopper that keeps each value, and where it was stopped."""

    def __init__(self, hold_libraries: bool) -> None:
        self._hold_libraries = hold_libraries
        self.values: list[Any] = []
        self.stops: list[Line | None] = []
        self.draws: list[Line | None] = []  # of a rejection sampler
        self.has_heard_a_library = False

    def __call__(self, value: Any, frames: Frames | None = None) -> Any:
        is_librarys = _is_a_librarys(frames)
        self.has_heard_a_library |= is_librarys
        if self._hold_libraries or not is_librarys:
            self.values.append(value)
            where = list(frames or stack())
            is_a_draw = any(file.endswith("implicit_draws.py") for file, _ in where)
            lines = self.draws if is_a_draw else self.stops
            lines.append(users_line(where))
        return value


def hold_stops(
    function: ReferenceFunction, inputs: InputValues, hold_libraries: bool
) -> HeldFunction:
    function.prepare_for_many_calls()
    recorder = _Recorder(hold_libraries)
    centre = function.value(inputs, recorder)
    if not recorder.values:
        return HeldFunction(function.value, centre)
    replay = partial(_replay, function, recorder.values, hold_libraries)
    stops = bool(recorder.stops) and _differ(function.value, replay, inputs, centre)
    notes = []
    if stops:
        notes.append(Note(Diagnostic("stops-a-gradient", lines=_distinct(recorder.stops))))
    if recorder.draws:
        notes.append(Note(Diagnostic("rejection-sampler", lines=_distinct(recorder.draws))))
    return HeldFunction(
        replay,
        centre,
        tuple(notes),
        holds_anything=True,
        stops_a_gradient=stops,
        holds_a_librarys_stop=stops and recorder.has_heard_a_library,
    )


def _replay(
    function: ReferenceFunction, values: list[Any], hold_libraries: bool, inputs: InputValues
) -> NumpyArray:
    """NaN if the function takes another path there, which stops other values."""
    tape, in_step = iter(values), True

    def play(value: Any, frames: Frames | None = None) -> Any:
        nonlocal in_step
        if not hold_libraries and _is_a_librarys(frames):
            return value
        recorded = next(tape, None)
        in_step &= recorded is not None and np.shape(recorded) == np.shape(value)
        return recorded if in_step else value

    value = function.value(inputs, play)
    return value if in_step else np.full_like(value, np.nan)


def _is_a_librarys(frames: Frames | None) -> bool:
    """A stand-in's stop is always held, even for a rule that a library calls."""
    if not frames or any(file == stand_ins.__file__ for file, _ in frames):
        return False
    return is_called_by_a_library(frames)


def _differ(free: Evaluate, held: Evaluate, inputs: InputValues, centre: NumpyArray) -> bool:
    with suppress(Exception):  # the nudge may leave the function's domain
        moved = nudged(inputs, 1e-5)
        value = free(moved)
        return rms(held(moved) - value) > 1e-3 * rms(value - centre) + 1e-13 * rms(centre)
    return False


def _distinct(lines: list[Line | None]) -> list[Diagnostic]:
    return at_lines([line for line in dict.fromkeys(lines) if line])
