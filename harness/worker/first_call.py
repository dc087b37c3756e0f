"""A cell's first call: its time, its result, and whether later calls can afford all the passes."""

from typing import Any, NamedTuple

import numpy as np

from gradmark import clock
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Operation
from gradmark.backends.operators.step import prepared
from gradmark.diagnostics import Diagnostic
from gradmark.results.record.details import KERNEL, TRANSLATION, Artifact
from gradmark.source_lines import users_line
from gradmark.worker import cut_loops
from gradmark.worker.examiner import Examiner
from gradmark.worker.framework import freeze_heap
from gradmark.worker.loaded_call import LoadedCall
from gradmark.worker.meters import timing
from gradmark.worker.meters.preemption import PreemptionClock
from gradmark.worker.precision import precision_used
from gradmark.worker.replies import FirstCall


class _Times(NamedTuple):
    call_s: float  # as if undisturbed, and without the imports
    import_s: float


def make_first_call(cell: LoadedCall, examiner: Examiner, max_call_s: float) -> FirstCall:
    bound = cell.bound
    try:
        result, times = _time_one_call(cell)
    except Exception as error:
        if not cell.adapter.parts.user_code.recover_from(error, cell.is_native):
            raise
        result, times = _time_one_call(cell)
    compiles = cell.framework.compilations
    first = examiner.examine_first(result)
    del result
    precision, precision_notes = _precision(cell)
    calls = [examiner.with_compilers_draws(first, precision)]

    share = time_share(bound)
    if share < 1 and _takes_at_most(bound, share * max_call_s):
        bound.operation.complete()
        bound.rebind()
        calls.append(examiner.with_compilers_draws(examiner.call_at(0, ()), precision))

    operation, arrays = bound.operation, _arrays(cell)
    loop_notes = cut_loops.notes_on_call(cell.adapter, operation.task, cell.timed_point())
    remarks = cell.adapter.parts.report.remarks()
    return FirstCall(
        seconds=times.call_s + cell.early_compile_s,
        import_s=times.import_s,
        precision=precision,
        compiles=compiles,
        time_share=share,
        passes_share=operation.share,
        why_estimated=_why_estimated(operation, max_call_s),
        notes=[*remarks, *precision_notes, *operation.notes, *loop_notes],
        calls=calls,
        line=users_line(operation.task.implementation.frames),
        chunk=operation.passes.chunk,
        nonzeros=operation.passes.nonzeros,
        colours=operation.passes.colours,
        arrays=arrays,
        checkpoint_code=cell.code.checkpoint_code,
        changed_lines=cell.code.lines,
    )


def time_share(bound: BoundCall) -> float:
    """What a call takes, as a share of what all the passes would."""
    share, shared_part = bound.operation.share, bound.shared_part()
    if share == 1 or shared_part is None:
        return share
    part = timing.warm_up(bound.call)
    fixed = min(timing.warm_up(shared_part), 0.95 * part)  # noise must not make the passes free
    return part / (fixed + (part - fixed) / share)


def _time_one_call(cell: LoadedCall) -> tuple[Any, _Times]:
    call = prepared(cell.bound.call)
    freeze_heap()
    preemption = PreemptionClock()
    with timing.ImportClock(cell.adapter.compilations) as imports:
        started = clock.now()
        result = call()
        seconds = clock.now() - started - imports.seconds
    return result, _Times(seconds * (1 - preemption.share()), imports.seconds)


def _precision(cell: LoadedCall) -> tuple[str, list[Diagnostic]]:
    """A rule is held to the precision of the definition, and cannot choose a lower one."""
    settings, definition = cell.adapter.settings, cell.problem.definition
    task, function = cell.bound.operation.task, None
    if task.implementation.kind == "variant":
        function = cell.bound if cell.is_native or settings.autocast else None
    elif definition.using == settings.backend.family.name and not task.operator.is_step:
        function = cell.bind(definition.name, "value", {})
    return precision_used(function, cell.timed_point(), settings.dtype)


def _takes_at_most(bound: BoundCall, seconds: float) -> bool:
    """One call that takes its memory from the system can fill a warm-up, so there are two."""
    return any(timing.warm_up(bound.call) <= seconds for _ in range(2))


def _why_estimated(operation: Operation, max_call_s: float) -> Diagnostic | None:
    if operation.share == 1:
        return None
    one_in, remedy = 1 / operation.share, operation.quicker_way
    return Diagnostic("too-many-passes", max_call_s=max_call_s, one_in=one_in, remedy=remedy)


def _arrays(cell: LoadedCall) -> dict[str, Artifact]:
    """For the record: a sparsity pattern, and the source of a generated kernel or a translation."""
    arrays = dict(cell.bound.operation.passes.arrays)
    if source := cell.adapter.parts.report.generated_source():
        arrays[KERNEL] = np.frombuffer(source.encode(), np.uint8)
    if cell.translator and (translation := cell.translator.translation):
        printed = translation.source_on(cell.adapter)
        arrays[TRANSLATION] = np.frombuffer(printed.encode(), np.uint8)
    return {name: Artifact.of(array) for name, array in arrays.items()}
