"""A comparison: one cell in a base and in a head, and what changed between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from gradmark.diagnostics import Diagnostic
from gradmark.results.record.cell import FAULTY, Identity, Status
from gradmark.results.record.details import Number

Metric = Literal["time", "memory", "compile"]
METRICS: tuple[Metric, ...] = ("time", "memory", "compile")

ChangeVerdict = Literal["regressed", "improved", "unchanged", "inconclusive"]
Verdict = Literal[ChangeVerdict, "broken", "new", "removed", "skipped"]
Outcome = Literal["pass", "fail", "inconclusive"]
WORST_FIRST: tuple[Verdict, ...] = (
    "broken",
    "regressed",
    "inconclusive",
    "new",
    "removed",
    "improved",
    "unchanged",
    "skipped",
)
UNDECIDED_THRESHOLDS = 5  # an undecided metric passes if a rise of so many thresholds is ruled out


@dataclass(slots=True)
class Change:
    """Of one metric. `ratio` is head ÷ base, and `limit` the ratio beyond which it regresses."""

    verdict: ChangeVerdict = "inconclusive"
    ratio: float | None = None
    ci: list[float] | None = None
    limit: float | None = None
    base: Number | None = None
    head: Number | None = None
    needs: int | None = None  # if it is undecided, about how many processes a side would decide it

    @property
    def undecided_limit(self) -> float | None:
        """The ratio that must be ruled out, if the metric is to pass undecided."""
        return self.limit and 1 + UNDECIDED_THRESHOLDS * (self.limit - 1)

    @property
    def rules_out_a_large_rise(self) -> bool:
        return bool(self.ci and self.undecided_limit and self.ci[1] < self.undecided_limit)


@dataclass(frozen=True)
class OperationChange:
    """An operation that takes longer in the head. The line is the head's."""

    name: str
    phase: str | None
    line: str | None
    base_s: float
    head_s: float


@dataclass(frozen=True)
class LineChange:
    """A line that keeps more bytes in the head, or is traced to more operations."""

    line: str | None
    base: int
    head: int


@dataclass(slots=True)
class Comparison:
    identity: Identity
    verdict: Verdict
    reason: str | None = None
    time: Change = field(default_factory=Change)
    memory: Change = field(default_factory=Change)
    compile: Change = field(default_factory=Change)
    head_status: Status | None = None
    translated_from: str | None = None  # as the head's cell has it
    processes: int = 0  # a side
    # Where a regression is, the largest growth first
    changes: list[OperationChange] = field(default_factory=list)
    saved: list[LineChange] = field(default_factory=list)
    traced: list[LineChange] = field(default_factory=list)
    # It is undecided, and fails for that. It is stored, so that a record keeps its verdict.
    too_uncertain: bool = False
    diagnostics: list[Diagnostic] = field(default_factory=list)  # of each part of the reason

    def explained(self, diagnostics: Iterable[Diagnostic]) -> Self:
        """With these diagnostics, and with their words as its reason. Only commands compare."""
        diagnostics = list(diagnostics)
        reason = "; ".join(each.words("command") for each in diagnostics)
        return replace(self, reason=reason or None, diagnostics=diagnostics)

    def find(self, *codes: str) -> Diagnostic | None:
        """The first of its diagnostics, or of their parts, that has one of these codes."""
        return next(filter(None, (each.find(*codes) for each in self.diagnostics)), None)

    @property
    def metrics(self) -> dict[Metric, Change]:
        return {"time": self.time, "memory": self.memory, "compile": self.compile}

    @property
    def compared(self) -> bool:
        return any(change.ratio is not None for change in self.metrics.values())

    @property
    def undecided_metrics(self) -> dict[Metric, Change]:
        return {name: each for name, each in self.metrics.items() if each.verdict == "inconclusive"}

    @property
    def named_lines(self) -> list[str | None]:
        return [row.line for rows in (self.changes, self.saved, self.traced) for row in rows]

    def fails(self, strict: bool = False) -> bool:
        if self.verdict == "inconclusive" and (strict or self.too_uncertain):
            return True
        return self.verdict in ("regressed", "broken") or self.head_status in FAULTY


@dataclass(frozen=True)
class ComparisonSet:
    """All the comparisons of a gate, or of two stored runs."""

    comparisons: Sequence[Comparison]
    base: str
    head: str
    differences: Sequence[str] = ()  # in machine, libraries and settings
    strict: bool = False
    complete: bool = True
    interleaved: bool = True
    lent: Sequence[str] = ()  # the working tree's files and folders of which the base got copies

    @property
    def compared_nothing(self) -> bool:
        return not any(each.compared for each in self.comparisons)

    @property
    def verdict(self) -> Outcome:
        if self.compared_nothing or not self.complete:
            return "fail"
        if any(each.fails(self.strict) for each in self.comparisons):
            return "fail"
        undecided = any(each.verdict == "inconclusive" for each in self.comparisons)
        return "inconclusive" if undecided else "pass"

    @property
    def worst_first(self) -> list[Comparison]:
        def badness(each: Comparison) -> tuple[bool, int, float]:
            excess = [c.ratio / c.limit for c in each.metrics.values() if c.ratio and c.limit]
            return not each.fails(), WORST_FIRST.index(each.verdict), -max(excess, default=0)

        return sorted(self.comparisons, key=badness)
