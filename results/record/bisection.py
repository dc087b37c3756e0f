"""What `bench bisect` tried, and what it concluded. A revision is a commit or a version."""

from dataclasses import dataclass, field
from typing import Literal

from gradmark.results.record.cell import Identity
from gradmark.results.record.comparison import Comparison, Metric

Role = Literal["ends", "search", "branch", "confirm", "rest"]  # the manual explains each
State = Literal["changed", "same", "undecided", "skipped"]
Sought = Literal["regressed", "improved", "broken"]


@dataclass(frozen=True)
class RevisionGate:
    """One cell, gated between two revisions."""

    role: Role
    base: str
    head: str
    subject: str  # of the head
    state: State
    metric: Metric | None  # the one that tells most
    comparison: Comparison

    @property
    def key(self) -> tuple[Role, str, str, Identity]:
        return self.role, self.base, self.head, self.comparison.identity


@dataclass(frozen=True)
class SuspectRevisions:
    """Where one cell changed: between `before` and the last of `revisions`."""

    cell: Identity
    sought: Sought
    before: str
    revisions: list[str]  # oldest first
    subjects: list[str]
    confirmed: bool  # by a gate of its own

    @property
    def culprit(self) -> str | None:
        return self.revisions[0] if self.confirmed and len(self.revisions) == 1 else None


@dataclass
class Bisection:
    good: str
    bad: str
    package: str | None = None
    steps: list[RevisionGate] = field(default_factory=list)
    found: list[SuspectRevisions] | None = None  # None until it has ended

    @property
    def culprits(self) -> list[str]:
        return list(dict.fromkeys(each.culprit for each in self.found or [] if each.culprit))

    def confirmation(self, suspects: SuspectRevisions) -> RevisionGate | None:
        key = "confirm", suspects.before, suspects.revisions[-1], suspects.cell
        return next((step for step in self.steps if step.key == key), None)
