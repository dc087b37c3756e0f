"""The worker's side of a cell that is one call. `measuring/calls.py` gives the order."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark import clock
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.step import prepared
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic, quoted
from gradmark.errors import CellError
from gradmark.problems.loading import load_described
from gradmark.problems.operators import OPERATORS
from gradmark.results.record.cell import Identity
from gradmark.results.record.details import KERNEL, Artifact
from gradmark.source_lines import at_users_line
from gradmark.worker import checkpoints, cut_loops, inspection, pickle_files
from gradmark.worker.examiner import Examiner
from gradmark.worker.framework import Framework, freeze_heap
from gradmark.worker.inputs import inputs_maker
from gradmark.worker.messages import OpenCall, Timed, point_path
from gradmark.worker.meters import memory, profiling, timing
from gradmark.worker.meters.alternating import AlternatingCall
from gradmark.worker.meters.preemption import PreemptionClock
from gradmark.worker.precision import precision_used
from gradmark.worker.replies import FirstCall, PeakMemory, Profile, Sample


class CallSession:
    def __init__(self, framework: Framework, request: OpenCall) -> None:
        it = request.identity
        self._framework, self._folder = framework, request.folder
        # A Numba function with a signature is compiled as its file is imported.
        self._problem, import_s = framework.compile_seconds_of(
            lambda: load_described(request.problem)
        )
        self._make_inputs = inputs_maker(self._problem, it, request.seed)
        framework.adapter.parts.user_code.adopt_constants()
        self._checkpoint_code = self._checkpoint(it)
        compiled = framework.compilations
        self._cell = self._bind(it.variant, OPERATORS[it.op].called, it.options)
        # A pullback's forward pass is compiled as it is bound.
        binding_s = self._cell.binding_s if framework.compilations > compiled else 0.0
        self._early_compile_s = import_s + binding_s + self._cell.operation.set_up_s
        self.examiners: dict[Timed, Examiner] = {"cell": Examiner(self._cell, self._folder)}
        self._alternating: dict[Timed, AlternatingCall] = {}

    def make_first_call(self, max_call_s: float) -> FirstCall:
        """Then settle whether all the passes are affordable, or must be estimated."""
        bound, adapter = self._cell, self._framework.adapter
        try:
            result, seconds, import_s = self._time_one_call()
        except Exception as error:
            if not adapter.parts.user_code.recover_from(error, self._is_native):
                raise
            result, seconds, import_s = self._time_one_call()
        compiles, examiner = self._framework.compilations, self.examiners["cell"]
        calls = [examiner.examine_first(result)]
        del result
        precision, precision_notes = self._precision()
        calls = [examiner.with_compilers_draws(calls[0], precision)]
        if (share := time_share(bound)) < 1 and _takes_at_most(bound, share * max_call_s):
            bound.operation.complete()
            bound.rebind()
            calls.append(examiner.with_compilers_draws(examiner.call_at(0, ()), precision))
        passes_share = bound.operation.share
        why_estimated = Diagnostic(
            "too-many-passes",
            max_call_s=max_call_s,
            one_in=1 / passes_share,
            remedy=bound.operation.quicker_way,
        )
        passes = bound.operation.passes
        arrays = passes.arrays
        if source := adapter.parts.report.generated_source():
            arrays = {**arrays, KERNEL: np.frombuffer(source.encode(), np.uint8)}
        timed = pickle_files.load(point_path(self._folder, 0))
        loop_notes = cut_loops.notes_on_call(adapter, bound.operation.task, timed)
        return FirstCall(
            seconds=seconds + self._early_compile_s,
            import_s=import_s,
            precision=precision,
            compiles=compiles,
            time_share=share,
            passes_share=passes_share,
            why_estimated=why_estimated if passes_share < 1 else None,
            notes=[
                *adapter.parts.report.remarks(),
                *map(quoted, precision_notes),
                *bound.operation.notes,
                *loop_notes,
            ],
            calls=calls,
            place=at_users_line(bound.operation.task.implementation.place),
            chunk=passes.chunk,
            nonzeros=passes.nonzeros,
            colours=passes.colours,
            arrays={name: Artifact.of(array) for name, array in arrays.items()},
            checkpoint_code=self._checkpoint_code,
        )

    def _time_one_call(self) -> tuple[Any, float, float]:
        """Its result, its undisturbed seconds, and apart from them those of any imports."""
        call = prepared(self._cell.call)
        freeze_heap()
        preemption = PreemptionClock()
        with timing.ImportClock(self._framework.adapter.compilations) as imports:
            started, result = clock.now(), call()
            seconds = clock.now() - started - imports.seconds
        return result, seconds * (1 - preemption.share()), imports.seconds

    def _precision(self) -> tuple[str, list[str]]:
        """A rule is held to the precision of the definition, and cannot choose a lower one."""
        settings, definition = self._framework.adapter.settings, self._problem.definition
        task, function = self._cell.operation.task, None
        if task.implementation.kind == "variant":
            function = self._cell if self._is_native or settings.autocast else None
        elif definition.using == settings.backend.family.name and not task.operator.is_step:
            function = self._bind(definition.name, "value", {})
        return precision_used(
            function, pickle_files.load(point_path(self._folder, 0)), settings.dtype
        )

    def patches(self) -> dict[str, Diagnostic]:
        return self._framework.adapter.parts.report.patches(self._is_native)

    @property
    def _is_native(self) -> bool:
        return self._cell.operation.task.implementation.using is not None

    def add_function(self, variant: str) -> None:
        self.examiners["function"] = Examiner(self._bind(variant, "value", {}), self._folder)

    def warm_up(self, timed: Timed, seconds: float) -> float:
        freeze_heap()
        with self._timed_call(timed) as call:
            return timing.warm_up(call, seconds)

    def alternate_if_needed(self, timed: Timed, repeat_s: float) -> bool:
        bound = self.examiners[timed].bound
        # A sparse matrix may need another colouring at the second point.
        count = 1 if bound.operation.task.options.get("sparse") else 2
        paths = [point_path(self._folder, number) for number in range(count)]
        call = AlternatingCall(bound, [pickle_files.load(it) for it in paths if it.exists()])
        if call.is_quicker_when_repeated(repeat_s):
            self._alternating[timed] = call
        return timed in self._alternating

    def _timed_call(self, timed: Timed) -> AbstractContextManager[Call]:
        if timed in self._alternating:
            return self._alternating[timed].moving()
        return nullcontext(self.examiners[timed].bound.call)

    def take_sample(self, timed: Timed, call_s: float, turn_s: float) -> Sample:
        compiled = self._framework.compilations
        with self._timed_call(timed) as call:
            sample = timing.sample(call, call_s, turn_s)
        if self._framework.compilations > compiled:
            backend = self._framework.adapter.settings.backend
            raise CellError(
                # Eager JAX does so by itself for every scan, through no fault of the code.
                "error" if backend.compiled or backend.mode == "rule" else "unsupported",
                Diagnostic("compiled-again"),
            )
        return sample

    def measure_memory(self, calls: int) -> PeakMemory:
        with self._timed_call("cell") as call:
            if isinstance(call, AlternatingCall):
                call()  # the check has just been at the timed inputs, which may start it warm
            peak = memory.peak(self._framework.adapter, call, calls, self._folder)
        if peak.size is None:
            return peak
        return replace(peak, size=peak.size + self._cell.operation.missing_bytes)

    def take_profile(self) -> Profile:
        bound, point = self._cell, pickle_files.load(point_path(self._folder, 0))
        with self._timed_call("cell") as call:
            profile, task = profiling.profile(bound, call), bound.operation.task
        if task.implementation.kind == "rule":
            return profile
        is_reverse = self._framework.adapter.settings.backend.mode == "reverse"
        has_one_tape = is_reverse and task.operator.name in ("gradient", "vjp", "pullback", "step")
        saved = inspection.saved_rows(bound, point) if has_one_tape else []
        return replace(profile, saved=saved, graph=inspection.graph(bound, point))

    def _checkpoint(self, it: Identity) -> str | None:
        if not (option := it.options.get("checkpoint")):
            return None
        bound = self._bind(it.variant, "step" if OPERATORS[it.op].is_step else "value", {})
        is_native = bound.operation.task.implementation.using is not None
        with inspection.inspector_of(bound, pickle_files.load(point_path(self._folder, 0))) as seen:
            return checkpoints.apply(option, seen, self._framework.adapter.xp, is_native)

    def _bind(self, variant: str, op: str, options: Mapping[str, Any]) -> BoundCall:
        point = pickle_files.load(point_path(self._folder, 0))
        implementation = self._problem.implementation(variant)
        make_inputs = self._make_inputs if implementation.using else None
        adapter, sparsity = self._framework.adapter, self._problem.hooks.get("sparsity")
        operation = make_operation(
            adapter, implementation, point, op, options, make_inputs, sparsity
        )
        return BoundCall(operation, point)


def _takes_at_most(bound: BoundCall, seconds: float) -> bool:
    """One call that takes its memory from the system can fill a warm-up, so there are two."""
    return any(timing.warm_up(bound.call) <= seconds for _ in range(2))


def time_share(bound: BoundCall) -> float:
    """What a call takes, as a share of what all the passes would."""
    share, shared_part = bound.operation.share, bound.shared_part()
    if share == 1 or shared_part is None:
        return share
    part = timing.warm_up(bound.call)
    fixed = min(timing.warm_up(shared_part), 0.95 * part)  # noise must not make the passes free
    return part / (fixed + (part - fixed) / share)
