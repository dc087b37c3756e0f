"""All that a gate settles before it measures: its sides, its comparisons and its budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradmark.errors import UsageError
from gradmark.gate.config import load_policy
from gradmark.gate.loading import load_sides
from gradmark.gate.pairing import PlannedComparison, pair_up
from gradmark.gate.sides import Base, Side, make_sides
from gradmark.measuring.discovery import environment_records
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description
from gradmark.processes.pool import WorkerPool

BUDGET_PER_CELL_S = 60.0


@dataclass(frozen=True)
class GateOptions:
    base: Base
    threshold: str | None = None
    budget: float | None = None
    strict: bool = False
    scheduler: Any = None  # a Dask scheduler's address

    def __post_init__(self) -> None:
        require_budget(self.budget)


@dataclass(frozen=True)
class PreparedGate:
    selection: Selection
    base: Side
    head: Side
    described: Sequence[Mapping[str, Any]]  # the record's line on each side's environment here
    problems: list[Description]
    planned: list[PlannedComparison]
    budget_s: float


def require_budget(seconds: float | None) -> None:
    if seconds is not None and not 0 <= seconds < math.inf:
        raise UsageError(f"--budget {seconds:g}: give a number of seconds")


def prepare(selection: Selection, options: GateOptions, pool: WorkerPool) -> PreparedGate:
    sides = make_sides(options.base, selection, pool.scratch)
    described = environment_records(pool, [side.environment for side in sides], selection)
    base, head = load_sides(pool, sides, selection)
    pairing = pair_up(base, head, selection)
    policy = load_policy(Path.cwd(), [each.name for each in pairing.problems], options.threshold)
    planned = PlannedComparison.of_each(pairing.pairs, policy)
    budget_s = options.budget
    if budget_s is None:
        budget_s = BUDGET_PER_CELL_S * sum(pair.has_two_sides for pair in pairing.pairs)
    return PreparedGate(
        selection, base.side, head.side, described, pairing.problems, planned, budget_s
    )
