"""The worker's side of a cell that is one call. `measuring/calls.py` gives the order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.checking import call_check
from gradmark.checking.check_points import CheckPoint
from gradmark.checking.policy import CheckResult
from gradmark.errors import CellError
from gradmark.problems.loading import load_problems
from gradmark.problems.operators import OPERATORS
from gradmark.worker import pickle_files
from gradmark.worker.framework import Framework, freeze_heap
from gradmark.worker.messages import FirstCall, OpenCall, PeakMemory, Profile, Sample, Timed
from gradmark.worker.meters import memory, profiling, timing


class CallSession:
    def __init__(self, framework: Framework, request: OpenCall) -> None:
        it = request.identity
        self._framework, self._reference_path = framework, request.reference_path
        # A Numba function with a signature is compiled as its file is imported.
        problems, import_s = framework.compile_seconds_of(lambda: load_problems(request.source))
        self._problem = problems[it.problem]
        compiled = framework.compilations
        self._cell = self._bind(it.variant, OPERATORS[it.op].called, it.options)
        # A pullback's forward pass is compiled as it is bound.
        binding_s = self._cell.binding_s if framework.compilations > compiled else 0.0
        self._early_compile_s = import_s + binding_s
        self._calls: dict[Timed, BoundCall] = {"cell": self._cell}

    def make_first_call(self, max_call_s: float) -> FirstCall:
        """Then settle whether all the passes are affordable, or must be estimated."""
        bound, adapter = self._cell, self._framework.adapter
        freeze_heap()
        with timing.ImportClock(adapter.compilations) as imports:
            seconds = timing.seconds_per_call(bound.call) + self._early_compile_s
        compiles, share = self._framework.compilations, time_share(bound)
        if share < 1 and timing.warm_up(bound.call) / share <= max_call_s:
            bound.operation.complete()
            bound.rebind()
        passes_share = bound.operation.share
        why_estimated = (
            f"a pass for every entry takes over {max_call_s:.2g} s, so 1 in "
            f"{1 / passes_share:,.0f} was run and checked; for so many entries, "
            f"{bound.operation.quicker_way}"
        )
        return FirstCall(
            seconds=seconds - imports.seconds,
            import_s=imports.seconds,
            compiles=compiles,
            time_share=share,
            passes_share=passes_share,
            why_estimated=why_estimated if passes_share < 1 else None,
            notes=adapter.remarks(),
        )

    def check(self) -> CheckResult:
        return call_check.check_and_explain(self._cell, self._check_points())

    def check_again(self) -> CheckResult:
        """After the timing, in case the function keeps state."""
        return call_check.check(self._cell, self._check_points()[:1])

    def add_function(self, variant: str) -> CheckResult:
        self._calls["function"] = self._bind(variant, "value", {})
        return call_check.check(self._calls["function"], self._check_points())

    def warm_up(self, timed: Timed, seconds: float) -> float:
        freeze_heap()
        return timing.warm_up(self._calls[timed].call, seconds)

    def take_sample(self, timed: Timed, call_s: float, turn_s: float) -> Sample:
        compiled = self._framework.compilations
        sample = timing.sample(self._calls[timed].call, call_s, turn_s)
        if self._framework.compilations > compiled:
            backend = self._framework.adapter.settings.backend
            raise CellError(
                # Eager JAX does so by itself for every scan, through no fault of the code.
                "error" if backend.compiled or backend.mode == "rule" else "unsupported",
                "it compiled again while being timed, so it has no steady time: define what is "
                "compiled once, outside the function, and keep shapes and static values fixed",
            )
        return sample

    def measure_memory(self, calls: int) -> PeakMemory:
        folder = self._reference_path.parent
        peak = memory.peak(self._framework.adapter, self._cell.call, calls, folder)
        if peak.size is None:
            return peak
        return replace(peak, size=peak.size + self._cell.operation.missing_bytes)

    def take_profile(self) -> Profile:
        return profiling.profile(self._cell)

    def _bind(self, variant: str, op: str, options: Mapping[str, Any]) -> BoundCall:
        point, implementation = self._check_points()[0].point, self._problem.implementation(variant)
        operation = make_operation(self._framework.adapter, implementation, point, op, options)
        return BoundCall(operation, point)

    def _check_points(self) -> list[CheckPoint]:
        """Read each time, since all the workers of a race are alive at once."""
        check_points: list[CheckPoint] = pickle_files.load(self._reference_path)
        return check_points


def time_share(bound: BoundCall) -> float:
    """What a call takes, as a share of what all the passes would."""
    share, shared_part = bound.operation.share, bound.shared_part()
    if share == 1 or shared_part is None:
        return share
    part = timing.warm_up(bound.call)
    fixed = min(timing.warm_up(shared_part), 0.95 * part)  # noise must not make the passes free
    return part / (fixed + (part - fixed) / share)
