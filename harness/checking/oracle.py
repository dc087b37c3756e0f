"""The problem's own function in float64, as finite differences need it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, Stopper
from gradmark.backends.operators import MalformedResultError, Value
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.point import Point

Evaluate = Callable[[Point], float]


class Oracle:
    def __init__(self, adapter: Adapter, definition: Implementation, point: Point) -> None:
        self._adapter = adapter
        self._operation = Value(adapter, definition, point)

    def value(self, point: Point, stopper: Stopper | None = None) -> float:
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
            raise CellError("error", f"{error}: the loss must return one number") from error
        if value.size != 1:
            shape = f"the loss has shape {value.shape}, and must be a scalar"
            raise CellError("error", f"{shape}: return its sum or mean")
        if value.dtype.kind == "c":
            raise CellError(
                "error", "the loss is complex, and must be real: return its abs or real"
            )
        return float(value.item())

    def near(self, base: Point) -> Evaluate:
        """The function whose slope at `base` is what AD should give.

        That is the function itself, unless it stops a gradient. Then whatever it stopped at
        `base` is held fixed, by playing those values back in order.
        """
        stopped: list[Any] = []

        def record(value: Any) -> Any:
            stopped.append(value)
            return value

        self.value(base, record)

        def replaying(point: Point) -> float:
            tape = iter(stopped)

            def play(value: Any) -> Any:
                recorded = next(tape, None)
                if recorded is None or np.shape(recorded) != np.shape(value):
                    raise ArithmeticError("what was stopped cannot be played back")
                return recorded

            return self.value(point, play)

        return replaying if stopped else self.value
