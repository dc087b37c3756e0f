"""A record's first line, which says what was asked for. Each kind of run adds fields of its own."""

from dataclasses import dataclass, field
from typing import Any

from gradmark.diagnostics import Surface


@dataclass(frozen=True)
class Git:
    commit: str
    time: str | None = None
    branch: str | None = None
    dirty: bool = False


@dataclass(frozen=True, kw_only=True)
class Header:
    time: str | None = None
    command: list[str] = field(default_factory=list)
    folder: str = ""
    seed: int = 0
    git: Git | None = None
    timed: bool = True
    profiled: bool = False
    counts_python_objects: bool = False  # the first release did not, and read a tape far too low
    surface: Surface = "command"  # whose terms the run's messages use
    # The harness has the types of these two, and they are kept whole so that it can resume.
    selection: dict[str, Any] = field(default_factory=dict)
    problems: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PlainHeader(Header):
    planned_cells: int = 0


@dataclass(frozen=True, kw_only=True)
class GatePlan:
    base: str
    head: str
    differences: list[str] = field(default_factory=list)  # in machine, libraries and settings
    lent: list[str] = field(default_factory=list)  # the files of which the base got copies
    strict: bool = False
    budget_s: float | None = None
    comparisons: int


@dataclass(frozen=True, kw_only=True)
class GateHeader(Header):
    gate: GatePlan


@dataclass(frozen=True)
class BisectionPlan:
    good: str
    bad: str
    package: str | None
    threshold: str | None
    budget_s: float


@dataclass(frozen=True, kw_only=True)
class BisectionHeader(Header):
    bisect: BisectionPlan


@dataclass(frozen=True, kw_only=True)
class AdviceHeader(Header):
    advised: bool = True
