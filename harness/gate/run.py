"""A gate from end to end: two sides → pairs of cells → batches until decided → record."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gradmark import recording
from gradmark.errors import UsageError
from gradmark.gate.cell_comparison import CellComparison
from gradmark.gate.config import load_policy
from gradmark.gate.pairing import pair_up
from gradmark.gate.sides import Base, make_sides
from gradmark.measuring import Setup
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_record
from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.processes.launcher import Launcher
from gradmark.reports.text.progress import Observer
from gradmark.results.compare import verdicts
from gradmark.results.compare.thresholds import Policy
from gradmark.results.record import store
from gradmark.results.record.environments import differences
from gradmark.results.record.run import Run

BUDGET_PER_CELL_S = 60.0


@dataclass(frozen=True)
class GateOptions:
    base: Base
    threshold: str | None = None
    budget: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise UsageError(f"--budget {self.budget:g}: give a number of seconds")


def run_gate(
    selection: Selection,
    options: GateOptions,
    command: Sequence[str],
    out: Path | None,
    observer: Observer,
    config: MeasureConfig,
) -> Run:
    started = time.monotonic()
    planning.check_names(selection)
    config = config.quick() if selection.quick else config
    # Children of one fork server share its heap, and would count as one process.
    launcher = Launcher(forks=False)
    with closing(launcher), Setup(config, launcher).open_pool(selection) as pool:
        base, head = sides = make_sides(options.base, selection, pool.scratch)
        environments = [environment_record(pool, s.environment, selection.devices) for s in sides]
        pairing = pair_up(pool, base, head, selection)
        policy = load_policy(
            Path.cwd(), [each.name for each in pairing.problems], options.threshold
        )

        cells = [CellComparison(pool, config, sides, pair) for pair in pairing.pairs]
        two_sided = sum(cell.has_two_sides for cell in cells)
        budget = BUDGET_PER_CELL_S * two_sided if options.budget is None else options.budget
        header = recording.header(command, "run", selection, pairing.problems)
        header["gate"] = {
            "base": base.title,
            "head": head.title,
            "differences": differences(*environments),
            "strict": options.strict,
            "budget_s": budget,
            "comparisons": len(cells),
        }
        with closing(store.Writer.create(out or store.new_path(), header)) as writer:
            writer.append(*{each["id"]: each for each in environments}.values())
            observer.opened(writer.run)
            for cell in _settle(cells, policy, started + budget, observer):
                writer.append(*_lines(cell, len(writer.run.comparisons), environments))
            return writer.run


def _settle(
    cells: Sequence[CellComparison], policy: Policy, deadline: float, observer: Observer
) -> Iterator[CellComparison]:
    """Every cell gets its first batch. The undecided then take turns while the budget lasts."""
    two_sided = max(1, sum(cell.has_two_sides for cell in cells))
    waiting = deque(cells)

    def progress(cell: CellComparison, share: float, doing: str) -> None:
        it, stage = cell.planned.identity, len(cell.replicates.batches) + 1
        done = len(cells) - len(waiting) - 1 + share
        observer.progress(done / len(cells), f"{it.problem} {it.backend}, stage {stage}: {doing}")

    while waiting:
        cell = waiting.popleft()
        if cell.comparison is None or time.monotonic() + cell.next_batch_seconds <= deadline:
            cell.run_batch(policy(cell.planned.cell()), two_sided, partial(progress, cell))
            if cell.undecided:
                waiting.append(cell)
                continue
        cell.close()
        yield cell


def _lines(
    cell: CellComparison, number: int, environments: Sequence[Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    comparison = cell.comparison
    assert comparison
    why = f"{comparison.processes} processes a side were too few, so raise --budget"
    verdicts.explain_undecided(comparison, why if cell.undecided else "no common way to measure it")
    for side, environment in zip(cell.replicates.sides, environments, strict=True):
        if side and comparison.verdict != "removed":
            recording.place(side, number, environment)
            yield from store.lines_of(side)
    yield {"kind": "comparison", **comparison.to_json()}
