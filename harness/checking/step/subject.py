"""The new state that the probes of `step/probes/` judge."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from gradmark.checking.findings import Findings
from gradmark.checking.step.states import State, counterpart, distance
from gradmark.checking.step.true_step import TrueStep
from gradmark.checking.tolerances import USUAL_TOLERANCES, Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.problems.dtypes import least_precise
from gradmark.problems.inputs.values import NumpyArray

NEGLIGIBLE = 1e-8  # of the usual update; so small a one is the round-off of a gradient of zero


@dataclass(frozen=True)
class NewState:
    claimed: State
    true: TrueStep
    tolerances: Tolerances
    # These two judge the step's code, which the reference runs itself.
    judge_gradient: Callable[[], Verdict] = Verdict
    judge_in_float64: Callable[[], Findings] = Findings

    @cached_property
    def stored_dtype(self) -> str:
        """The least precise of the inputs'."""
        inputs = self.true.inputs
        return least_precise([inputs.dtype or "float64", *inputs.own_dtypes.values()])

    @property
    def rounding(self) -> float:
        """What storing an array may change it by, relative to its size."""
        return min(USUAL_TOLERANCES[self.stored_dtype].storing, self.tolerances.usual.storing)

    @cached_property
    def whole_update(self) -> float:
        return math.hypot(*self.true.updates.values())

    @cached_property
    def counterparts(self) -> dict[str, NumpyArray | None]:
        """For each array of the true state that is worth comparing, the claimed one."""
        true = self.true
        changed = {path: size for path, size in true.updates.items() if size}
        usual = median(size / math.sqrt(true.after[path].size) for path, size in changed.items())
        replaced = {id(true.before[path]) for path in changed}

        def is_compared(path: str) -> bool:
            if path in changed:
                return changed[path] >= NEGLIGIBLE * usual * math.sqrt(true.after[path].size)
            # A variant may update in place what the definition returns anew.
            return id(true.before[path]) not in replaced

        paths = filter(is_compared, true.updates)
        return {path: counterpart(path, true.after[path], self.claimed) for path in paths}

    @cached_property
    def found(self) -> State:
        return {path: array for path, array in self.counterparts.items() if array is not None}

    @cached_property
    def misses(self) -> dict[str, float]:
        return {path: distance(array, self.true.after[path]) for path, array in self.found.items()}

    @property
    def error(self) -> float:
        return math.hypot(*self.misses.values()) / self.whole_update
