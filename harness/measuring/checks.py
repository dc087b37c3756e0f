"""A cell's first call and its checks, which single calls and workloads both go through."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from gradmark.checking import policy
from gradmark.checking.policy import CallSummary, Suspects, Verdict
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.references import ReferenceHandle
from gradmark.results.record import notes
from gradmark.worker import messages
from gradmark.worker.messages import Timed
from gradmark.worker.replies import FirstCall


class CheckedCell:
    """A cell's worker and its reference's, as `checking.policy` needs them."""

    def __init__(
        self,
        handle: CellHandle,
        reference: ReferenceHandle,
        timed: Timed = "cell",
        max_seconds: float | None = None,
    ) -> None:
        """With `max_seconds`, its calls are extras, which are not charged to the cell's timeout."""
        self._handle, self._reference, self._timed = handle, reference, timed
        self._max_seconds = max_seconds
        planned = handle.planned
        self.is_rule, self.is_native = planned.is_rule, planned.problem.using is not None
        self.dtype, self.tolerance = planned.identity.dtype, planned.tolerance
        self.place = handle.first_call.place if handle.first_call else ""

    def first_calls(self) -> Sequence[CallSummary]:
        assert self._handle.first_call
        return self._handle.first_call.calls

    def call(self, point: int) -> CallSummary | None:
        if not self._reference.has_point(point):
            return None
        request = messages.CallAt(self._timed, point, self._reference.judged(point, self.dtype))
        return self._handle.ask(request, self._max_seconds)

    def judge(self, call: CallSummary) -> Verdict:
        return self._reference.judge(call, self.dtype)

    def remembers(self) -> bool:
        """Compiled code has no memory. A slow variant is spared the calls."""
        planned, first = self._handle.planned, self._handle.first_call
        is_cheap = first is not None and first.seconds < self._handle.config.max_passes_s
        if planned.backend.compiled or not (self.is_rule or is_cheap):
            return False
        return self._handle.ask(messages.TestForCaching())

    def suspects(self, not_finite: bool) -> Suspects | None:
        try:
            return self._handle.ask(
                messages.FindSuspects(not_finite), self._handle.config.diagnosis_s
            )
        except CellError:
            if not_finite:
                self._handle.note("the search for the first NaN gave up: try a smaller problem")
            return None

    def is_right_in_float64(self) -> bool:
        handle = self._handle
        if self.dtype == "float64":
            return False
        wider = replace(handle.planned, identity=replace(handle.identity, dtype="float64"))
        with closing(CellHandle(handle.environment, wider, handle.pool, handle.config)) as twin:
            try:
                twin.start()
                make_first_call(twin, self._reference)
                check(twin, self._reference)
            except CellError:
                return False
        return twin.check.level != "none"


def make_first_call(handle: CellHandle, reference: ReferenceHandle) -> FirstCall:
    """On the framework as it stands, and only if that fails with gradmark's patches to it."""
    handle.inputs_digest = reference.facts.digest
    handle.note(*reference.facts.notes)
    if not handle.planned.backend.has_patches or handle.is_patched:
        first = _first_call(handle, reference)
    elif how := _how_it_fails_unpatched(handle, reference):
        handle.is_patched, handle.seconds_left = True, handle.pool.limits.timeout_s
        handle.start()
        first = _first_call(handle, reference)
        if handle.ask(messages.ListPatches()):
            handle.note(f"plain {handle.identity.backend} {how} here, as it would for you")
    else:
        assert handle.first_call
        first = handle.first_call
    handle.note(*first.notes)
    return first


def _first_call(handle: CellHandle, reference: ReferenceHandle) -> FirstCall:
    config = handle.config
    handle.load(messages.OpenCall(handle.planned.problem.source, handle.identity, reference.folder))
    max_call_s = config.max_matrix_s if handle.planned.operator.is_matrix else config.max_passes_s
    first = handle.ask(
        messages.MakeFirstCall(min(max_call_s, handle.seconds_left / config.min_calls))
    )
    handle.first_call, handle.startup_s = first, (handle.startup_s or 0.0) + first.import_s
    handle.pool.sources.add(handle.ask(messages.ListSourceFiles()))
    return first


def _how_it_fails_unpatched(handle: CellHandle, reference: ReferenceHandle) -> str | None:
    try:
        call = _first_call(handle, reference).calls[-1]
    except CellError as error:
        if error.status not in ("crashed", "error"):
            raise
        return "crashes" if error.status == "crashed" else "fails"
    fault = call.fault
    if not fault and handle.planned.selection.check:
        with suppress(policy.NoReferenceError):
            fault = reference.judge(call, handle.identity.dtype).fault
    return "gives a wrong result" if fault and not fault.is_small else None


def check(handle: CellHandle, reference: ReferenceHandle) -> None:
    cell = CheckedCell(handle, reference)
    call = cell.first_calls()[-1]
    handle.check.value, handle.check.derivative_norm = call.value, call.derivative_norm
    handle.note(*call.notes)
    if handle.planned.selection.check:
        policy.first_check(cell, handle.check)
    else:
        handle.note(notes.NO_CHECK)
    _note_patches(handle)


def check_again(handle: CellHandle, reference: ReferenceHandle) -> None:
    """In case the function keeps state."""
    if handle.planned.selection.check:
        policy.later_check(CheckedCell(handle, reference), handle.check, "after repeated calls")
    _note_patches(handle)  # a cache is first used by a later call


def _note_patches(handle: CellHandle) -> None:
    patches = handle.ask(messages.ListPatches())
    handle.patches = list(patches)
    handle.note(*patches.values())
