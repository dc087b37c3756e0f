"""What the two workers of a check report. The driver imports this, so it needs no NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gradmark.problems.dtypes import HALF
from gradmark.results.record.cell import CheckLevel

DERIVATIVE_TOLERANCE = {"float64": 1e-7, "float32": 1e-4, "float16": 0.01, "bfloat16": 0.04}
SMALL_ERROR = 0.01  # up to this, a float32 cell's error may be round-off
# And up to this in 16 bits, or after an optimiser that divides a gradient by its own size.
COARSE_ERROR = 0.35
NEAR_POINT = -1  # the number of the inputs that hardly differ from the timed ones
WHOLE_UPDATE = "the parameters"  # in the place of a path, for all of a step's arrays together


@dataclass(frozen=True)
class Fault:
    text: str
    kind: Literal["value", "derivative", "not finite", "state", "other"] = "other"
    error: float = 1.0  # relative to the whole value or derivative
    solver_error: float | None = None  # if it is small enough to come from an iterative solver
    has_cause: bool = False  # such as a factor or a sign, which round-off does not bring about
    arrays: tuple[str, ...] = ()  # of a step's state, the paths of all that are off
    drifting: tuple[str, ...] = ()  # and of those whose `Drift` exceeds the tolerance

    @property
    def is_small(self) -> bool:
        return self.error < SMALL_ERROR

    def may_be_round_off(self, dtype: str) -> bool:
        if self.drifting and not self.arrays:  # however small the update, rounding can do as much
            return True
        if dtype in HALF or (self.kind == "state" and dtype != "float64"):
            return self.error < COARSE_ERROR and not self.has_cause
        return self.is_small and dtype != "float64"


@dataclass(frozen=True)
class Drift:
    """Of a 16-bit step from the true one as it would be stored, relative to the true update."""

    bias: float = 0.0  # 0.1 for an update that is 1.1 times as large
    is_significant: bool = False  # noise does not explain the bias
    error: float = 0.0
    scatter: float = 0.0  # of the whole: the error that neither storing nor a few entries explain

    def is_biased(self, tolerance: float) -> bool:
        return self.is_significant and abs(self.bias) > tolerance

    def exceeds(self, tolerance: float) -> bool:
        return self.is_biased(tolerance) or self.scatter > tolerance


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
    doubts: list[str] = field(default_factory=list)  # notes that keep its check from being full
    # A compiler's draws cannot be held, so the result is that of another callable than the timed.
    is_of_a_stand_in: bool = False
    timed_error: float | None = None  # then, of the timed one against the slopes of its own value
    timed_fault: Fault | None = None
    file: str = ""  # where the result is, unless an equal one has been judged


@dataclass(frozen=True)
class Verdict:
    """What the reference says of one result."""

    fault: Fault | None = None
    kink_fault: Fault | None = None  # it counts only against a derivative that is hand-written
    error: float | None = None
    array_errors: dict[str, float] = field(default_factory=dict)  # of a step's state, by path
    drifts: dict[str, Drift] = field(default_factory=dict)  # likewise, in 16 bits
    arrays: int = 0
    flat: bool = False
    # The names of the arrays that finite differences did not confirm
    by_ad: list[str] = field(default_factory=list)
    kinked: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    has_unjudged_rule: bool = False  # only a custom rule's own AD could have confirmed some array
    meant_rules: list[str] = field(default_factory=list)  # where the surrogates' derivatives are
    fingerprint: list[float] = field(default_factory=list)  # a few of the slopes that it claims
    value_moved: bool = False  # the true value is not the one at the timed inputs
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # any others that keep a check from being full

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
    has_slopes: bool = False  # the fingerprint is more than the round-off of a derivative of zero
    is_kinked: bool = False
    has_round_off: bool = False
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class NoReferenceError(Exception):
    """The reference failed, or ran out of time. The message gives the cause."""


class Checked(Protocol):
    """A cell and its reference. Whatever needs the reference may raise NoReferenceError."""

    is_rule: bool
    is_native: bool
    is_definition: bool  # it is the problem's own function, which its framework differentiates
    is_compiled: bool
    dtype: str  # the least precise that it computes in
    tolerance: float | None  # if the user set one
    place: str  # of its function
    pattern_doubt: str | None  # what to do if a sparse matrix is wrong

    def first_calls(self) -> Sequence[CallSummary]:
        """At the timed inputs, starting with the very first."""

    def call(self, point: int) -> CallSummary | None:
        """None if there is no such point."""

    def judge(self, call: CallSummary) -> Verdict: ...

    def suspects(self, not_finite: bool) -> Suspects | None:
        """None if the search failed or took too long, which never costs the finding."""

    def is_right_in_float64(self) -> bool: ...

    def verdict_on_definition(self, point: int) -> Verdict | None:
        """On the problem's own function in the cell's dtype. None if that sets no standard."""
