"""A cell's checks, which single calls and workloads both go through."""

from contextlib import closing, suppress
from dataclasses import replace

from gradmark.backends.catalogue import AUTOGRAD, BACKENDS, references_for
from gradmark.checking.cell import course, probes
from gradmark.checking.cell.subject import NoReferenceError, Traits, Unchecked
from gradmark.checking.result import CheckResult
from gradmark.checking.summaries import CallSummary, Suspects
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic, Line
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


def check(handle: CellHandle, first: FirstCall, reference: ReferenceHandle) -> CheckResult:
    unchecked = course.before_any_check(first.calls[-1])
    if not handle.planned.selection.check:
        return replace(unchecked, notes=(*unchecked.notes, Diagnostic("no-check")))
    try:
        return course.first_check(CellInWorkers(handle, first, reference))
    except CellError as error:
        return replace(unchecked, failure=error)


def check_again(
    handle: CellHandle, first: FirstCall, reference: ReferenceHandle, earlier: CheckResult
) -> CheckResult:
    if not handle.planned.selection.check:
        return earlier
    cell = CellInWorkers(handle, first, reference)
    return course.later_check(probes.AFTER_THE_TIMING, cell, earlier)


def check_last_call(handle: CellHandle, first: FirstCall, earlier: CheckResult) -> CheckResult:
    """Of a job, in the worker that has just run it."""
    if earlier.level == "none":
        return earlier
    entry = handle.environment, handle.planned
    with closing(ReferenceHandle(entry, handle.pool, handle.config)) as reference:
        handle.ask(messages.SaveLastCall(reference.folder))
        try:
            reference.evaluate()
        except CellError as error:
            doubt = Diagnostic("last-call-not-checked", cause=error.cause)
            return replace(earlier, level="partial", notes=(*earlier.notes, doubt))
        cell = CellInWorkers(handle, first, reference)
        return course.later_check(probes.AFTER_A_JOB, cell, earlier)


def fault_of_function_alone(
    handle: CellHandle, first: FirstCall, reference: ReferenceHandle, max_seconds: float
) -> Diagnostic | None:
    with suppress(NoReferenceError):
        function = CellInWorkers(handle, first, reference, "function", max_seconds)
        if fault := course.fault_of_function_alone(function):
            return fault.diagnostic
    return None


class CellInWorkers:
    """A `CheckedCell` whose calls are made by its worker, and judged by its reference's."""

    def __init__(
        self,
        handle: CellHandle,
        first: FirstCall,
        reference: ReferenceHandle,
        timed: Timed = "cell",
        max_seconds: float | None = None,
    ) -> None:
        """With `max_seconds`, its calls are extras, which are not charged to the cell's timeout."""
        self._handle, self._reference = handle, reference
        self._timed, self._max_seconds = timed, max_seconds
        self.traits, self.first_calls = _traits(handle.planned, first), first.calls
        self._is_right_in_float64: bool | None = None
        self._meant_rules: set[Line] = set()

    def call(self, point: int) -> CallSummary | None:
        if not self._reference.has_point(point):
            return None
        variant, tolerances = self._handle.identity.variant, self.traits.tolerances
        judged = self._reference.judged(point, variant, tolerances)
        return self._handle.ask(messages.CallAt(self._timed, point, judged), self._max_seconds)

    def judge(self, call: CallSummary) -> Verdict:
        verdict = self._reference.judge(call, self._handle.identity.variant, self.traits.tolerances)
        self._meant_rules.update(verdict.meant_rules)
        return verdict

    def suspects(self, not_finite: bool = False) -> Suspects | None:
        request, timeout_s = messages.FindSuspects(not_finite), self._handle.pool.limits.timeout_s
        try:
            found = self._handle.ask(request, timeout_s)
        except CellError as error:
            if error.status == "timeout":
                raise
            return None
        return replace(found, rules=tuple(it for it in found.rules if it not in self._meant_rules))

    def is_right_in_float64(self) -> bool:
        if self.traits.tolerances.dtype == "float64" or self._handle.stands_for:
            return False  # it is a twin itself
        if self._is_right_in_float64 is None:
            self._is_right_in_float64 = self._twin_passes()
        return self._is_right_in_float64

    def verdict_on_definition(self, point: int) -> Verdict | None:
        it, reference = _as_the_plain_definition(self._handle.planned), self._reference
        key = canonical([it.backend, it.options, it.device, it.threads]), point
        if key not in reference.verdicts_on_definition:
            try:
                with twin_of(self._handle, it, reference) as (twin, first):
                    found = course.verdict_as_a_standard(
                        CellInWorkers(twin, first, reference), point
                    )
            except CellError as error:
                _require_no_timeout(error)
                found = None
            reference.verdicts_on_definition[key] = found
        return reference.verdicts_on_definition[key]

    def _twin_passes(self) -> bool:
        handle, dtype = self._handle, self.traits.tolerances.dtype
        it, backend = replace(handle.identity, dtype="float64"), handle.planned.backend
        if dtype in HALF and backend.family.can_autocast and backend.compiled:
            # The code's own casts are undone by a mode that the compiler cannot follow.
            it = replace(it, backend=references_for(backend.family.name)[0].name)
        try:
            with twin_of(handle, it, self._reference, handle.identity.dtype) as (twin, first):
                found = course.first_check(CellInWorkers(twin, first, self._reference))
        except CellError as error:
            _require_no_timeout(error)
            return False
        for unchecked in found.findings.of(Unchecked):
            if timed_out := unchecked.diagnostic.find("reference-timed-out"):
                raise NoReferenceError(timed_out)
        return found.level != "none" and not found.failure


def _require_no_timeout(error: CellError) -> None:
    """A twin that runs out of time has shown nothing, so it must not make the cell wrong."""
    if error.status == "timeout":
        raise NoReferenceError(Diagnostic("twin-timed-out", cause=error.cause)) from error


def _traits(planned: PlannedCell, first: FirstCall) -> Traits:
    problem, sparse_remedy = planned.problem, None
    if planned.identity.options.get("sparse"):
        if "sparsity" in problem.hooks:
            sparse_remedy = Diagnostic("stated-pattern-may-lack-entry", problem=problem.name)
        else:
            sparse_remedy = Diagnostic("found-pattern-may-lack-entry", problem=problem.name)
    return Traits(
        Tolerances(first.precision, planned.tolerance),
        is_rule=planned.is_rule,
        is_native=problem.using is not None,
        is_definition=planned.identity.variant == problem.implementations[0].name,
        is_compiled=planned.backend.compiled,
        line=first.line,
        sparse_remedy=sparse_remedy,
    )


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
