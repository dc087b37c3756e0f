"""A cell's checks, which single calls and workloads both go through."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from gradmark.backends.catalogue import AUTOGRAD, BACKENDS, references_for
from gradmark.checking import policy, round_off, verdicts
from gradmark.checking.result import CheckResult
from gradmark.checking.verdicts import CallSummary, NoReferenceError, Suspects, Verdict
from gradmark.diagnostics import Diagnostic, quoted
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.first_call import twin_of
from gradmark.measuring.references import ReferenceHandle
from gradmark.plan import options
from gradmark.plan.planning import PlannedCell
from gradmark.problems.dtypes import HALF
from gradmark.results.record.cell import Identity, canonical
from gradmark.worker import messages
from gradmark.worker.messages import Timed
from gradmark.worker.replies import FirstCall


class CheckedCell:
    """A cell's worker and its reference's, as `checking.policy` needs them."""

    def __init__(
        self,
        handle: CellHandle,
        first: FirstCall,
        reference: ReferenceHandle,
        timed: Timed = "cell",
        max_seconds: float | None = None,
    ) -> None:
        """With `max_seconds`, its calls are extras, which are not charged to the cell's timeout."""
        self._handle, self._reference, self._timed = handle, reference, timed
        self._first, self._max_seconds = first, max_seconds
        planned = handle.planned
        self.is_rule, self.is_native = planned.is_rule, planned.problem.using is not None
        self.is_definition = handle.identity.variant == planned.problem.implementations[0].name
        self.is_compiled = planned.backend.compiled
        self.dtype, self.tolerance = first.precision, planned.tolerance
        self._is_right_in_float64: bool | None = None
        self._meant_rules: set[str] = set()
        self.place = first.place
        self.pattern_doubt = None
        if planned.identity.options.get("sparse"):
            is_stated = "sparsity" in planned.problem.hooks
            remedy = "add it to" if is_stated else "state the pattern with"
            self.pattern_doubt = (
                f"If it is right without --option sparse, an entry is missing: {remedy} "
                f"@{planned.problem.name}.sparsity"
            )

    def first_calls(self) -> Sequence[CallSummary]:
        return self._first.calls

    def call(self, point: int) -> CallSummary | None:
        if not self._reference.has_point(point):
            return None
        judged = self._reference.judged(point, self._handle.identity.variant, self.dtype)
        return self._handle.ask(messages.CallAt(self._timed, point, judged), self._max_seconds)

    def judge(self, call: CallSummary) -> Verdict:
        verdict = self._reference.judge(call, self._handle.identity.variant, self.dtype)
        self._meant_rules.update(verdict.meant_rules)
        return verdict

    def suspects(self, not_finite: bool) -> Suspects | None:
        config, first = self._handle.config, self._first
        allowed = config.diagnosis_s + config.diagnosis_first_calls * (
            first.seconds if first else 0
        )
        try:
            found = self._handle.ask(messages.FindSuspects(not_finite), allowed)
        except CellError:
            return (
                Suspects(nan_source="The search for the first NaN gave up") if not_finite else None
            )
        return replace(found, rules=[it for it in found.rules if it not in self._meant_rules])

    def is_right_in_float64(self) -> bool:
        if self._is_right_in_float64 is None:
            self._is_right_in_float64 = self.dtype != "float64" and self._twin_passes()
        return self._is_right_in_float64

    def _twin_passes(self) -> bool:
        handle = self._handle
        if handle.stands_for:  # it is a twin itself
            return False
        it, backend = replace(handle.identity, dtype="float64"), handle.planned.backend
        if self.dtype in HALF and backend.family.can_autocast and backend.compiled:
            # The code's own casts are undone by a mode that the compiler cannot follow.
            it = replace(it, backend=references_for(backend.family.name)[0].name)
        try:
            with twin_of(handle, it, self._reference, handle.identity.dtype) as (twin, first):
                found = check(twin, first, self._reference)
        except CellError:
            return False
        return found.level != "none" and not found.failure

    def verdict_on_definition(self, point: int) -> Verdict | None:
        it = _as_the_plain_definition(self._handle.planned)
        verdicts, key = (
            self._reference.verdicts_on_definition,
            (canonical([it.backend, it.options, it.device]), point),
        )
        if key not in verdicts:
            try:
                with twin_of(self._handle, it, self._reference) as (twin, first):
                    verdicts[key] = _verdict_as_a_standard(
                        CheckedCell(twin, first, self._reference), point
                    )
            except CellError:
                verdicts[key] = None
        return verdicts[key]


def _as_the_plain_definition(planned: PlannedCell) -> Identity:
    """The problem's own function in eager reverse mode, on the cell's framework if that can be."""
    it, problem = planned.identity, planned.problem
    eager = [
        backend
        for backend in BACKENDS.values()
        if backend.mode == "reverse" and not backend.compiled and backend.runs(problem.using)
    ]
    preferred = planned.backend.family.name, AUTOGRAD.name
    backend = next(
        (each for name in preferred for each in eager if each.family.name == name),
        eager[0] if eager else planned.backend,
    )
    kept = {name: [value] for name, value in it.options.items() if name in ("autocast", "sparse")}
    return replace(
        it,
        variant=problem.implementations[0].name,
        backend=backend.name,
        options=options.ways(backend, it.op, kept)[0],
        device=it.device if it.device in backend.family.devices else "cpu",
    )


def _verdict_as_a_standard(definition: CheckedCell, point: int) -> Verdict | None:
    """None if it has a fault that round-off does not explain."""
    call = definition.call(point)
    if call is None or call.fault:
        return None
    verdict = definition.judge(call)
    fault = verdict.fault
    if fault and not fault.may_be_round_off(definition.dtype):
        return None
    if fault and round_off.may_lie_in_a_custom_rule(definition, fault):
        return None
    return verdict


def check(handle: CellHandle, first: FirstCall, reference: ReferenceHandle) -> CheckResult:
    call = first.calls[-1]
    start = CheckResult(
        value=call.value, derivative_norm=call.derivative_norm, notes=(*map(quoted, call.notes),)
    )
    if not handle.planned.selection.check:
        return replace(start, notes=(*start.notes, Diagnostic("no-check")))
    return _after(start, partial(policy.first_check, CheckedCell(handle, first, reference)))


def check_again(
    handle: CellHandle, first: FirstCall, reference: ReferenceHandle, earlier: CheckResult
) -> CheckResult:
    """In case the function keeps state."""
    if not handle.planned.selection.check:
        return earlier
    cell = CheckedCell(handle, first, reference)
    return _after(earlier, partial(policy.later_check, cell, when="after repeated calls"))


def check_last_call(handle: CellHandle, first: FirstCall, earlier: CheckResult) -> CheckResult:
    """Of a job, in the worker that has just run it."""
    if earlier.level == "none":
        return earlier
    entry, families = (handle.environment, handle.planned), [handle.planned.backend.family.name]
    with closing(ReferenceHandle(entry, handle.pool, handle.config, families)) as reference:
        handle.ask(messages.SaveLastCall(reference.folder))
        try:
            reference.evaluate()
        except CellError as error:
            note = quoted(f"the job's last call could not be checked: {error.reason}")
            return replace(earlier, level="partial", notes=(*earlier.notes, note))
        cell = CheckedCell(handle, first, reference)
        return _after(earlier, partial(policy.check_last_call, cell))


def fault_of_function_alone(
    handle: CellHandle, first: FirstCall, reference: ReferenceHandle, max_seconds: float
) -> Diagnostic | None:
    with suppress(NoReferenceError):
        function = CheckedCell(handle, first, reference, "function", max_seconds)
        if fault := policy.fault_of_function_alone(function):
            return quoted(fault)
    return None


def _after(earlier: CheckResult, run: Callable[[verdicts.CheckResult], object]) -> CheckResult:
    kept = {k: v for k, v in vars(earlier).items() if k not in ("notes", "failure", "ranks_apart")}
    found, failure = verdicts.CheckResult(**kept), None
    try:
        run(found)
    except CellError as error:
        failure = error
    notes = [quoted(each) if isinstance(each, str) else each for each in found.notes]
    changed = {name: getattr(found, name) for name in kept}
    return replace(earlier, **changed, notes=(*earlier.notes, *notes), failure=failure)
