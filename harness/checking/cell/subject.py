"""The cell that the probes of `cell/probes/` ask, and the findings that only they make."""

from dataclasses import dataclass
from typing import Protocol

from gradmark.checking.findings import Finding, Findings
from gradmark.checking.summaries import NEAR_POINT, CallSummary, Suspects
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic, Line


class NoReferenceError(Exception):
    """The reference failed, or the user's timeout ended it."""

    def __init__(self, cause: Diagnostic) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True)
class Traits:
    tolerances: Tolerances  # for the least precise dtype that the cell computes in
    is_rule: bool = False
    is_native: bool = False  # the problem is written for one framework
    is_definition: bool = False  # it is the problem's own function
    is_compiled: bool = False
    line: Line | None = None  # of its function
    sparse_remedy: Diagnostic | None = None  # if it computes a sparse matrix


class CheckedCell(Protocol):
    """A cell and its reference. Whatever needs the reference may raise NoReferenceError."""

    traits: Traits
    first_calls: list[CallSummary]  # at the timed inputs; the last is like those to be timed

    def call(self, point: int) -> CallSummary | None:
        """None if the function's domain has no such point."""

    def judge(self, call: CallSummary) -> Verdict: ...

    def suspects(self, not_finite: bool = False) -> Suspects | None:
        """None if the search failed. Raises a CellError if the user's timeout ended it."""

    def is_right_in_float64(self) -> bool: ...

    def verdict_on_definition(self, point: int) -> Verdict | None:
        """On the problem's own function in the cell's dtype. None if that sets no standard."""


@dataclass(frozen=True)
class Accepted(Finding):
    """A result that passes. If its verdict has a fault, that was round-off."""

    point: int
    verdict: Verdict


@dataclass(frozen=True)
class Unchecked(Finding):
    """It makes the check `none`."""

    diagnostic: Diagnostic

    @property
    def is_final(self) -> bool:
        return True


def verdicts_by_point(found: Findings) -> list[Verdict]:
    """The latest at each set of inputs, beginning with the timed ones."""
    latest = {each.point: each.verdict for each in found.of(Accepted) if each.point != NEAR_POINT}
    return list(latest.values())


def excused(found: Findings) -> list[Accepted]:
    """The results whose fault was round-off."""
    return [each for each in found.of(Accepted) if each.verdict.fault]
