"""Which operation first makes a number that is not finite."""

from typing import Any

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.tracing import WatchedOperation
from gradmark.source_lines import at_line, problems_frame

_REMEDY = (
    "A where does not shield a gradient from the branch that it leaves out, so guard the "
    "argument too, as in sqrt(where(ok, x, 1)), or add a small number"
)


def name_nan_source(bound: BoundCall) -> str:
    """A sentence that names the culprit, or nothing if the framework cannot find one."""
    adapter, first = bound.operation.adapter, dict[str, tuple[WatchedOperation, str]]()

    def flaw(values: list[Any]) -> str | None:
        numbers = [v for v in values if isinstance(v, float) or hasattr(v, "dtype")]
        arrays = [array for array in map(adapter.get, numbers) if array.dtype.kind in "fc"]
        if any(np.isnan(array).any() for array in arrays):
            return "NaN"
        return "infinity" if any(np.isinf(array).any() for array in arrays) else None

    def see(step: WatchedOperation) -> None:
        if step.phase not in first and (made := flaw(step.made)) and not flaw(step.given):
            first[step.phase] = step, made

    try:
        with np.errstate(all="ignore"):
            bound.watch(see, problems_frame)
    except Exception:  # noqa: BLE001 - the cell is wrong already, and says so without a culprit
        return ""
    if "backward" not in first:
        return ""
    step, made = first.get("forward", first["backward"])
    whose = step.name if step.phase == "forward" else f"the derivative of {step.name}"
    return f"The first {made} comes from {whose}{at_line(step.frame)}. {_REMEDY}"
