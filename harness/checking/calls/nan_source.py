"""Which operation first makes a number that is not finite."""

from contextlib import suppress
from typing import Any

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.tracing import WatchedOperation
from gradmark.checking.summaries import Suspects
from gradmark.diagnostics import Diagnostic
from gradmark.source_lines import line_of, problems_frame

MAX_OPERATIONS = 20_000  # watching one is far slower than running it


class _EnoughError(Exception):
    """It ends the watched call."""


def find_nan_source(bound: BoundCall) -> Suspects:
    adapter, watched = bound.operation.adapter, 0
    first: dict[str, tuple[WatchedOperation, str]] = {}  # by phase, with what it made

    def flaw(values: list[Any]) -> str | None:
        numbers = [v for v in values if isinstance(v, float) or hasattr(v, "dtype")]
        arrays = [array for array in map(adapter.get, numbers) if array.dtype.kind in "fc"]
        if any(np.isnan(array).any() for array in arrays):
            return "NaN"
        return "infinity" if any(np.isinf(array).any() for array in arrays) else None

    def see(operation: WatchedOperation) -> None:
        nonlocal watched
        watched += 1
        if watched > MAX_OPERATIONS:
            raise _EnoughError
        made = None if operation.phase in first else flaw(operation.made)
        if made and not flaw(operation.given):
            first[operation.phase] = operation, made

    # The cell is wrong already, and says so without a culprit if the search fails.
    with suppress(Exception), np.errstate(all="ignore"):
        bound.watch(see, problems_frame)
    if "backward" not in first:
        return Suspects(gave_up=watched > MAX_OPERATIONS)
    operation, made = first.get("forward", first["backward"])
    line, name = line_of(operation.frame), operation.name
    if operation.phase == "forward":
        return Suspects(nan_source=Diagnostic("nan-from-operation", line, made=made, name=name))
    return Suspects(nan_source=Diagnostic("nan-from-derivative", line, made=made, name=name))
