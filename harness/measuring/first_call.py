"""A cell's first call and its checks, which single calls and workloads both go through."""

from contextlib import closing
from dataclasses import replace

from gradmark.checking import policy
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.references import Reference
from gradmark.worker.messages import Check, CheckAgain, FirstCall, MakeFirstCall, OpenCall


def make_first_call(handle: CellHandle, reference: Reference) -> FirstCall:
    config = handle.config
    handle.inputs_digest = reference.facts.digest
    handle.note(*reference.facts.notes)
    handle.load(OpenCall(handle.planned.problem.source, handle.identity, reference.path))
    max_call_s = config.max_matrix_s if handle.planned.operator.is_matrix else config.max_passes_s
    first = handle.ask(MakeFirstCall(min(max_call_s, handle.seconds_left / config.min_calls)))
    handle.compiles, handle.startup_s = first.compiles, (handle.startup_s or 0.0) + first.import_s
    handle.note(*first.notes)
    return first


def check(handle: CellHandle, reference: Reference) -> None:
    handle.check = handle.ask(Check())
    handle.note(*handle.check.notes)
    is_native = handle.planned.problem.using is not None
    notes = policy.settle_first_check(
        handle.check, is_native, lambda: _is_right_in_float64(handle, reference)
    )
    handle.note(*notes)


def check_again(handle: CellHandle) -> None:
    result = handle.ask(CheckAgain())
    if fault := policy.fault_after_timing(result, handle.check):
        handle.check.rel_error = result.rel_error
        raise CellError("wrong", fault)


def _is_right_in_float64(handle: CellHandle, reference: Reference) -> bool:
    if handle.identity.dtype == "float64":
        return False
    wider = replace(handle.planned, identity=replace(handle.identity, dtype="float64"))
    with closing(CellHandle(handle.environment, wider, handle.pool, handle.config)) as twin:
        try:
            twin.start()
            make_first_call(twin, reference)
            check(twin, reference)
        except CellError:
            return False
    return True
