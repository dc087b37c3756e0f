"""The problem's own function in float64, as finite differences need it."""

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, MalformedResultError, Stopper, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.settings import Settings
from gradmark.checking.differences import rms
from gradmark.checking.nearby import nudged
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.source_lines import at_users_line

Evaluate = Callable[[InputValues], NumpyArray]


class ReferenceFunction:
    def __init__(self, adapter: Adapter, definition: Implementation, point: InputValues) -> None:
        self._adapter, self._definition = adapter, definition
        self.notes: list[str] = []
        self._operation = make_operation(adapter, definition, point, "value")

    def value(self, point: InputValues, stopper: Stopper | None = None) -> NumpyArray:
        point = point.with_fresh_state()
        arguments = self._operation.signature.put(point)
        for array in (*arguments.variables, *arguments.constants):
            if isinstance(array, np.ndarray):  # one call must not change what the next one sees
                array.flags.writeable = False
        with self._adapter.stopping(stopper, arguments.variables):
            result = self._operation.bind(arguments)()
        try:
            value = self._operation.read(result).value
        except MalformedResultError as error:
            raise CellError("error", f"{error}: the function must return one array") from error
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
                adapter = load_adapter(Settings(references_for("autograd")[0]))
            operation = make_operation(adapter, self._definition, point, op)
            operation.complete()
            outcome = operation.read(operation.bind(operation.signature.put(point))())
        except Exception:  # noqa: BLE001 - then the cells' notes say that only the value is checked
            return None
        finite = all(np.isfinite(array).all() for array in outcome.derivative or [])
        return outcome if finite else None

    def near(self, base: InputValues) -> Evaluate:
        """The function whose slope at `base` is what AD should give.

        That is the function itself, unless it stops a gradient. Then whatever it stopped at
        `base` is held fixed, by playing those values back in order.
        """
        stopped: list[Any] = []
        places: list[str] = []

        def record(value: Any) -> Any:
            stopped.append(value)
            stack = traceback.walk_stack(None)
            places.append(at_users_line((frame.f_code.co_filename, line) for frame, line in stack))
            return value

        centre = self.value(base, record)

        def replaying(point: InputValues) -> NumpyArray:
            tape = iter(stopped)

            def play(value: Any) -> Any:
                recorded = next(tape, None)
                if recorded is None or np.shape(recorded) != np.shape(value):
                    raise ArithmeticError("what was stopped cannot be played back")
                return recorded

            return self.value(point, play)

        if not stopped:
            return self.value
        with contextlib.suppress(Exception):
            moved = nudged(base, 1e-5)
            free = self.value(moved)
            if rms(replaying(moved) - free) > 1e-3 * rms(free - centre) + 1e-13 * rms(centre):
                where = "".join(list(dict.fromkeys(places))[:3])
                self.notes.append(f"it stops a gradient{where}, so this is not the full derivative")
        return replaying
