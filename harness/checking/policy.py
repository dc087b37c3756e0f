"""The course of a cell's check, and what its verdicts mean for the cell.

The driver imports this, so it needs no NumPy. The calls and the verdicts come from two workers.
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from gradmark.errors import CellError
from gradmark.results.record import notes
from gradmark.results.record.cell import CheckLevel

DERIVATIVE_TOLERANCE = {"float64": 1e-7, "float32": 1e-4}
SMALL_ERROR = 0.01  # up to this, a float32 cell's error may be round-off
MAX_POINTS = 3
MAX_NAMED = 3
_UNDECIDED = "finite differences cannot decide (an edge of the domain, chaos or round-off)"
_REMEMBERS = "it is far quicker at inputs that it has seen: do not cache answers"
_OTHER_DRAWS = (
    "it is right in float64, but gives other values in float32, so it cannot be checked there. "
    "Frameworks draw other random numbers in each dtype: draw them in the inputs function"
)


@dataclass(frozen=True)
class Fault:
    text: str
    kind: Literal["value", "derivative", "not finite", "other"] = "other"
    error: float = 1.0  # relative to the whole value or derivative
    solver_error: float | None = None  # if it is small enough to come from an iterative solver

    @property
    def is_small(self) -> bool:
        return self.error < SMALL_ERROR


@dataclass(frozen=True)
class CallSummary:
    """What a cell's worker can say of one result without a reference."""

    point: int  # 0 for the timed inputs
    digest: str = ""
    fault: Fault | None = None
    value: float | None = None
    derivative_norm: float | None = None
    is_whole: bool = True  # an estimate computes only some entries
    notes: list[str] = field(default_factory=list)
    file: str = ""  # where the result is, unless an equal one has been judged


@dataclass(frozen=True)
class Verdict:
    """What the reference says of one result."""

    fault: Fault | None = None
    kink_fault: Fault | None = None  # it counts only against a derivative that is hand-written
    error: float | None = None
    arrays: int = 0
    flat: bool = False
    # The names of the arrays that finite differences did not confirm
    by_ad: list[str] = field(default_factory=list)
    kinked: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    fingerprint: list[float] = field(default_factory=list)  # a few of the slopes that it claims
    value_moved: bool = False  # the true value is not the one at the timed inputs
    notes: list[str] = field(default_factory=list)

    @property
    def doubtful(self) -> set[str]:
        return {*self.by_ad, *self.kinked, *self.unjudged}


@dataclass(frozen=True)
class Suspects:
    rules: list[str] = field(default_factory=list)  # where each hand-written derivative is
    fragile: list[tuple[str, str, str]] = field(default_factory=list)  # operation, line, and when
    nan_source: str = ""


@dataclass
class CheckResult:
    """It fills up as the check goes on, so that a cell that fails keeps what was found."""

    level: CheckLevel = "none"
    value: float | None = None
    derivative_norm: float | None = None
    rel_error: float | None = None
    fingerprint: list[float] = field(default_factory=list)
    is_kinked: bool = False
    has_round_off: bool = False
    notes: list[str] = field(default_factory=list)


class NoReferenceError(Exception):
    """The reference failed, or ran out of time. The message gives the cause."""


class Checked(Protocol):
    """A cell and its reference. Whatever needs the reference may raise NoReferenceError."""

    is_rule: bool
    is_native: bool
    dtype: str
    tolerance: float | None  # if the user set one
    place: str  # of its function

    def first_calls(self) -> Sequence[CallSummary]:
        """At the timed inputs, starting with the very first."""

    def call(self, point: int) -> CallSummary | None:
        """None if there is no such point."""

    def judge(self, call: CallSummary) -> Verdict: ...

    def remembers(self) -> bool:
        """Whether it is much quicker at inputs that it has just seen."""

    def suspects(self, not_finite: bool) -> Suspects | None:
        """None if the search failed or took too long, which never costs the finding."""

    def is_right_in_float64(self) -> bool: ...


def first_check(cell: Checked, result: CheckResult) -> None:
    """Raises a CellError unless the cell passes."""
    calls, verdicts = cell.first_calls(), list[Verdict]()
    timed = calls[-1]
    try:
        for call in calls:
            verdicts[:] = [_settle(cell, call, result, "", is_first=call is calls[0])]
        result.rel_error, result.fingerprint = verdicts[0].error, verdicts[0].fingerprint
        result.is_kinked = bool(verdicts[0].kinked)
        while len(verdicts) < 2 or (len(verdicts) < MAX_POINTS and _always_doubtful(verdicts)):
            if not (other := cell.call(len(verdicts))):
                break
            verdicts.append(
                _settle(cell, other, result, "at other inputs of the same shapes, ", timed)
            )
        doubts = _doubts(verdicts)
    except NoReferenceError as error:
        doubts = [f"it is checked at the timed inputs alone, as {error}"]
        doubts = [*_doubts(verdicts), *doubts] if verdicts else [notes.unchecked(str(error))]
    if cell.remembers():
        result.level = "full"
        raise _wrong(cell, Fault(_REMEMBERS))
    doubts += [notes.SAMPLED] * (bool(verdicts) and not timed.is_whole)
    result.level = "none" if not verdicts else "partial" if doubts else "full"
    result.notes += [note for verdict in verdicts for note in verdict.notes] + doubts
    if verdicts and verdicts[0].flat and not verdicts[0].doubtful:
        result.notes.append(
            "the derivative at the timed inputs is zero, as far as float64 can tell"
        )


def later_check(cell: Checked, result: CheckResult, when: str) -> Verdict | None:
    """Of one more result. Raises a CellError if it is wrong."""
    try:
        call = cell.call(0)
        assert call
        return _settle(cell, call, result, f"{when}, ")
    except NoReferenceError as error:
        if result.level != "none":
            result.level = "partial"
            result.notes.append(f"it could not be checked {when}, as {error}")
        return None


def fault_of_function_alone(function: Checked) -> str | None:
    for point in (0, 1):
        call = function.call(point)
        fault = call and (call.fault or function.judge(call).fault)
        if fault and not (fault.is_small and function.dtype == "float32"):
            return fault.text
    return None


def check_last_call(cell: Checked, result: CheckResult) -> None:
    """Near an optimum, the gradient is what is left of terms that cancel."""
    had_round_off, result.has_round_off = result.has_round_off, cell.dtype == "float32"
    verdict = later_check(cell, result, "at the job's last call")
    result.has_round_off = had_round_off
    if verdict and verdict.unjudged and result.level == "full":
        result.level = "partial"
        result.notes.append(f"at the job's last call, {_UNDECIDED}")


def _settle(
    cell: Checked,
    call: CallSummary,
    result: CheckResult,
    when: str,
    timed: CallSummary | None = None,
    is_first: bool = False,
) -> Verdict:
    """The verdict on a result that passes."""
    verdict = Verdict(call.fault) if call.fault else cell.judge(call)
    fault = verdict.fault
    if timed and call.digest == timed.digest and (fault or verdict.value_moved):
        fault = Fault("it gives the same answer: do not cache it or bake it in")
    if not fault and verdict.kink_fault and _is_hand_written(cell):
        fault = verdict.kink_fault
    if not fault:
        return verdict
    # The same code at the same inputs, in a wider type, tells round-off from a mistake.
    is_strict = cell.tolerance is not None and cell.tolerance < DERIVATIVE_TOLERANCE[cell.dtype]
    if fault.is_small and not is_strict and cell.dtype != "float64":
        if not result.has_round_off and cell.is_right_in_float64():
            result.has_round_off = True
            result.notes.append(
                f"float32 round-off puts it {fault.error:.1g} off; in float64 it is right"
            )
        if result.has_round_off:
            return verdict
    elif fault.kind == "value" and cell.is_native and not when and cell.is_right_in_float64():
        raise CellError("unsupported", _OTHER_DRAWS)
    if is_first and _is_right_now(cell, call):
        when = "on its first call alone, "
    result.rel_error, result.level = verdict.error, "full"
    raise _wrong(cell, replace(fault, text=when + fault.text))


def _is_right_now(cell: Checked, first: CallSummary) -> bool:
    with contextlib.suppress(NoReferenceError, CellError):  # it only adds to the reason
        again = cell.call(0)
        if again and not again.fault and again.digest != first.digest:
            return not cell.judge(again).fault
    return False


def _is_hand_written(cell: Checked) -> bool:
    return cell.is_rule or bool((suspects := cell.suspects(False)) and suspects.rules)


def _wrong(cell: Checked, fault: Fault) -> CellError:
    return CellError("wrong", fault.text + _remedy(cell, fault))


def _remedy(cell: Checked, fault: Fault) -> str:
    if fault.kind == "other":
        return cell.place
    solver = ""
    if fault.solver_error:
        enough = 10.0 ** math.ceil(math.log10(3 * fault.solver_error))
        solver = f". If an iterative solver explains so small an error, use --tolerance {enough:g}"
    if fault.kind == "value":
        advice = "Fix it, or make it a problem of its own"
        return f": it computes something else{cell.place}. {advice}{solver}"
    suspects = None if cell.is_rule else cell.suspects(fault.kind == "not finite")
    if suspects and suspects.nan_source:
        return f". {suspects.nan_source}"
    if cell.is_rule:
        return f". Fix the rule{cell.place}{solver}"
    if suspects and suspects.rules:
        return f". Fix the hand-written derivative{''.join(suspects.rules[:MAX_NAMED])}{solver}"
    if suspects and suspects.fragile:
        name, place, when = suspects.fragile[0]
        return f". The likely cause is {name}{place}, whose derivative fails {when}{solver}"
    if suspects and fault.kind == "derivative":
        return (
            f". No derivative is hand-written here{cell.place}, so look for a value that leaves "
            f"the framework and comes back, or for a branch taken at these very inputs{solver}"
        )
    return cell.place + solver


def _always_doubtful(verdicts: Sequence[Verdict]) -> set[str]:
    return set.intersection(*(each.doubtful for each in verdicts))


def _doubts(verdicts: Sequence[Verdict]) -> list[str]:
    """What keeps a check from being full."""
    timed, never = verdicts[0], _always_doubtful(verdicts)

    def subject(names: list[str]) -> str:
        return "the derivative" + f" of {listed(names)}" * (len(names) < timed.arrays)

    doubts = []
    if timed.kinked:
        doubts.append(
            f"{subject(timed.kinked)} is at a kink, where there is no single right answer"
        )
    if timed.by_ad:
        what = f"{subject(timed.by_ad)} is checked against the definition's own AD"
        doubts.append(f"finite differences cannot decide, so {what}")
    if unjudged := [name for name in timed.unjudged if name in never]:
        what = (
            f"{subject(unjudged)} is not" if len(unjudged) < timed.arrays else "only the value is"
        )
        doubts.append(f"{what} checked: {_UNDECIDED}")
    if elsewhere := [name for name in timed.unjudged if name not in never]:
        what = f"{subject(elsewhere)} is checked at other inputs"
        doubts.append(f"{what}: at the timed ones, {_UNDECIDED}")
    if timed.flat and not doubts and len(verdicts) > 1 and verdicts[1].doubtful:
        doubts.append(f"at other inputs, {_UNDECIDED}")
    return doubts


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)
    return ", ".join(names[:MAX_NAMED]) + more
