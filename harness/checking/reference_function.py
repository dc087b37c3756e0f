"""The problem's own function in float64, as finite differences need it."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.errors import MalformedResultError
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.draws import noticing_draws, restarting
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.parts.reference import Stopper
from gradmark.backends.settings import Settings
from gradmark.backends.tracing import Frames, stack
from gradmark.checking import stand_ins, suspects
from gradmark.checking.directions import rms
from gradmark.checking.nearby import nudged
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.source_lines import at_users_line, is_called_by_a_library

Evaluate = Callable[[InputValues], NumpyArray]
WORTH_COMPILING_S = 0.02
MAX_PLACES = 3


@dataclass(frozen=True)
class Nearby:
    evaluate: Evaluate
    value: NumpyArray  # at the point itself
    notes: list[str] = field(default_factory=list)
    holds_a_librarys_stop: bool = False
    stops_a_gradient: bool = False  # so that the derivative is not the full one


class ReferenceFunction:
    def __init__(self, adapter: Adapter, definition: Implementation, point: InputValues) -> None:
        """It evaluates the function at `point`, and raises whatever that raises."""
        self._adapter, self._definition, self._point = adapter, definition, point
        self._operation = make_operation(adapter, definition, point, "value")
        self._compiled: Callable[..., Any] | None = None
        self._may_compile = adapter.traces_every_call
        self._assumes_symmetry: dict[int, bool] = {}
        self.seconds = 0.0  # of the latest evaluation
        self.is_random = False
        first, self.is_random = noticing_draws(adapter, partial(self.value, point.widened()))
        if self.is_random and point.batch:  # each example is to get the same draws
            self._operation = make_operation(
                adapter, definition, replace(point, is_random=True), "value"
            )
        self.first_value: NumpyArray = self.value(point.widened()) if self.is_random else first

    @property
    def was_widened(self) -> bool:
        """Whether the function asked for float32 somewhere, and got float64."""
        return self._adapter.parts.reference.has_widened

    def assumes_symmetry(self, variable: int) -> bool:
        """Whether the variable is symmetric, and reaches an operation that needs it to stay so."""
        if variable not in self._assumes_symmetry:
            self._assumes_symmetry[variable] = suspects.assumes_symmetry(
                self._adapter, self._operation.signature, self._point, variable
            )
        return self._assumes_symmetry[variable]

    @cached_property
    def may_sort_ties(self) -> bool:
        return suspects.may_sort_ties(self._adapter, self._operation.signature, self._point)

    @cached_property
    def has_own_rule(self) -> bool:
        """Whether `derivative` runs a rule of the user's, and so is no independent judge."""
        return bool(self.own_rules())

    def own_rules(self) -> list[str]:
        """The places of the user's rules that `derivative` runs."""
        if self._adapter.settings.backend.mode != "reverse":  # then it ignores `xp`'s rules
            return []
        wide = self._point.widened()
        with self._adapter.parts.reference.widening():
            return suspects.of_variant(self._adapter, self._operation.signature, wide).rules

    def value(
        self, point: InputValues, stopper: Stopper | None = None, seed: int = 0
    ) -> NumpyArray:
        """`seed` is for the function's own draws."""
        started = time.perf_counter()
        arguments = self._operation.signature.put(point.with_fresh_state())
        arguments = Arguments(*(tuple(map(_read_only, each)) for each in vars(arguments).values()))
        if self.is_random:
            self._adapter.parts.draws.restart(seed)
        with (
            self._adapter.parts.reference.stopping(stopper, arguments.variables),
            self._holding(self._adapter),
        ):
            if self._compiled:
                result = self._adapter.wait(
                    self._compiled(arguments.variables, arguments.constants)
                )
            else:
                result = self._operation.bind(arguments)()
        self.seconds = time.perf_counter() - started
        try:
            value = self._operation.read(result).value
        except MalformedResultError as error:
            raise CellError(
                "error", f"{error}: the function must return an array, or (loss, aux)"
            ) from error
        assert value is not None
        if value.dtype.kind == "c":
            raise CellError(
                "error", "the loss is complex, and must be real: return its abs or real"
            )
        return value.astype(np.float64)

    def derivative(self, point: InputValues, op: str) -> Outcome | None:
        """By the framework's own reverse mode, or autograd's for `xp`; None if that fails."""
        try:
            adapter = self._adapter
            if adapter.settings.backend.mode != "reverse":
                backend = next(b for b in references_for(None) if b.mode == "reverse")
                adapter = load_adapter(Settings(backend, reference=True))
            definition = (
                restarting(adapter, self._definition) if self.is_random else self._definition
            )
            operation = make_operation(adapter, definition, point, op)
            operation.complete()
            with adapter.parts.reference.widening(), self._holding(adapter):
                result = operation.bind(operation.signature.put(point.with_fresh_state()))()
            outcome = operation.read(result)
        except Exception:  # noqa: BLE001 - then the cells' notes say what could not be checked
            return None
        finite = all(np.isfinite(array).all() for array in outcome.derivative or [])
        return outcome if finite else None

    def near(self, base: InputValues, hold_libraries: bool) -> Nearby:
        """The function whose slope at `base` is what AD should give.

        That is the function itself, unless it stops a gradient. Then whatever it stopped at
        `base` is held fixed, by playing those values back in order.
        """
        stopped: list[Any] = []
        places: dict[str, None] = {}
        draws: dict[str, None] = {}
        by_a_library = False

        def record(value: Any, frames: Frames | None = None) -> Any:
            nonlocal by_a_library
            by_a_library |= (is_librarys := _is_a_librarys(frames))
            if hold_libraries or not is_librarys:
                stopped.append(value)
                where = [*(frames or stack())]
                is_a_draw = any(file.endswith("implicit_draws.py") for file, _ in where)
                (draws if is_a_draw else places)[at_users_line(where)] = None
            return value

        centre = self.value(base, record)
        if self._may_compile and self.seconds > WORTH_COMPILING_S and self._compile(base, centre):
            stopped.clear()
            self.value(base, record)
        if not stopped:
            return Nearby(self.value, centre)
        replaying, notes = partial(self._replaying, stopped, hold_libraries), []
        with contextlib.suppress(Exception):
            if places and _differ(self.value, replaying, base, centre):
                where = "".join([*places][:MAX_PLACES])
                notes = [f"it stops a gradient{where}, so this is not the full derivative"]
        stops = bool(notes)
        if draws:
            where = "".join([*draws][:MAX_PLACES])
            notes.append(f"the slope of a rejection sampler's draw{where} is taken as given")
        return Nearby(replaying, centre, notes, by_a_library and stops, stops)

    def _holding(self, adapter: Adapter) -> contextlib.AbstractContextManager[Any]:
        return adapter.parts.draws.holding() if self.is_random else contextlib.nullcontext()

    def _compile(self, point: InputValues, expected: NumpyArray) -> bool:
        """A solver library may trace and compile anew in every eager call."""
        self._may_compile, seconds = False, self.seconds
        self._compiled = self._adapter.compile(self._operation.objective)
        with contextlib.suppress(Exception):  # eager code can do more than compiled code
            if rms(self.value(point) - expected) <= 1e-9 * rms(expected):
                return True
        self._compiled, self.seconds = None, seconds
        return False

    def _replaying(
        self, stopped: list[Any], hold_libraries: bool, point: InputValues
    ) -> NumpyArray:
        tape, in_step = iter(stopped), True

        def play(value: Any, frames: Frames | None = None) -> Any:
            nonlocal in_step
            if not hold_libraries and _is_a_librarys(frames):
                return value
            recorded = next(tape, None)
            in_step &= recorded is not None and np.shape(recorded) == np.shape(value)
            return recorded if in_step else value

        value = self.value(point, play)
        return value if in_step else np.full_like(value, np.nan)


def _is_a_librarys(frames: Frames | None) -> bool:
    """A stand-in's stop is always held, even for a rule that a library calls."""
    if not frames or any(file == stand_ins.__file__ for file, _ in frames):
        return False
    return is_called_by_a_library(frames)


def _read_only(array: Any) -> Any:
    """One call must not change what the next one sees."""
    if isinstance(array, np.ndarray):
        (array := array.view()).flags.writeable = False
    return array


def _differ(free: Evaluate, held: Evaluate, base: InputValues, centre: NumpyArray) -> bool:
    value = free(moved := nudged(base, 1e-5))
    return rms(held(moved) - value) > 1e-3 * rms(value - centre) + 1e-13 * rms(centre)
