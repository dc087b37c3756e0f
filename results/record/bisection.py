"""What `bench bisect` tried, and what it concluded. A revision is a commit or a version."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from gradmark.results.record.cell import Identity, known_fields
from gradmark.results.record.comparison import Comparison, Metric

Role = Literal["ends", "search", "branch", "confirm", "rest"]  # the manual explains each
State = Literal["changed", "same", "undecided", "skipped"]
Sought = Literal["regressed", "improved", "broken"]


@dataclass(frozen=True)
class Step:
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

    def to_json(self) -> dict[str, Any]:
        change = self.comparison.metrics[self.metric] if self.metric else None
        own = {name: value for name, value in vars(self).items() if name != "comparison"}
        figures = {"ratio": change and change.ratio, "ci": change and change.ci}
        return own | figures | self.comparison.to_json()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**known_fields(cls, {**data, "comparison": Comparison.from_json(data)}))


@dataclass(frozen=True)
class Suspects:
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
    steps: list[Step] = field(default_factory=list)
    found: list[Suspects] | None = None  # None until it has ended

    @property
    def culprits(self) -> list[str]:
        return list(dict.fromkeys(each.culprit for each in self.found or [] if each.culprit))

    def confirmation(self, suspects: Suspects) -> Step | None:
        key = "confirm", suspects.before, suspects.revisions[-1], suspects.cell
        return next((step for step in self.steps if step.key == key), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "culprit": next(iter(self.culprits), None),
            "culprits": self.culprits,
            "good": self.good,
            "bad": self.bad,
            "package": self.package,
            "found": [*map(asdict, self.found or [])],
            "steps": [step.to_json() for step in self.steps],
        }
