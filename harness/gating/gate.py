"""A gate from end to end: two sites → pairs of cells → heats until decided → record."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gradmark import planning, running
from gradmark.errors import UsageError
from gradmark.gating.config import load_policy
from gradmark.gating.duel import Duel
from gradmark.gating.pairing import pair_up
from gradmark.gating.sides import Base, make_sides
from gradmark.measuring.discovery import environment_of
from gradmark.measuring.track import Track
from gradmark.recording import Observer, place
from gradmark.results.compare import verdicts
from gradmark.results.compare.thresholds import Policy
from gradmark.results.record import store
from gradmark.results.record.environments import differences
from gradmark.results.record.run import Run

BUDGET_A_CELL_S = 60.0


@dataclass(frozen=True)
class Terms:
    base: Base
    threshold: str | None = None
    budget: float | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise UsageError(f"--budget {self.budget:g}: give a number of seconds")


def run_gate(request: running.Request, terms: Terms, out: Path | None, observer: Observer) -> Run:
    started = time.monotonic()
    selection = request.selection
    planning.check_names(selection)
    with Track(selection) as track:
        base, head = sides = make_sides(terms.base, selection, track.scratch)
        environments = [environment_of(track, side.site) for side in sides]
        pairing = pair_up(track, base, head, selection)
        policy = load_policy(Path.cwd(), [each.name for each in pairing.problems], terms.threshold)

        duels = [Duel(track, sides, pair) for pair in pairing.pairs]
        contested = sum(duel.has_two_sides for duel in duels)
        budget = BUDGET_A_CELL_S * contested if terms.budget is None else terms.budget
        header = running.header(request, head.site, pairing.problems)
        header["gate"] = {
            "base": base.title,
            "head": head.title,
            "differences": differences(*environments),
            "strict": terms.strict,
            "budget_s": budget,
            "comparisons": len(duels),
        }
        with closing(store.Writer.create(out or store.new_path(), header)) as writer:
            writer.append(*{each["id"]: each for each in environments}.values())
            observer.opened(writer.run)
            for duel in _settle(duels, policy, started + budget, observer):
                writer.append(*_lines(duel, len(writer.run.comparisons), environments))
            return writer.run


def _settle(
    duels: Sequence[Duel], policy: Policy, deadline: float, observer: Observer
) -> Iterator[Duel]:
    """Every cell gets its first heat. The undecided then take turns while the budget lasts."""
    contested = max(1, sum(duel.has_two_sides for duel in duels))
    waiting = deque(duels)

    def progress(duel: Duel, share: float, doing: str) -> None:
        it, look = duel.cell.identity, len(duel.replicates.heats) + 1
        done = len(duels) - len(waiting) - 1 + share
        observer.progress(done / len(duels), f"{it.problem} {it.backend}, look {look}: {doing}")

    while waiting:
        duel = waiting.popleft()
        if duel.comparison is None or time.monotonic() + duel.next_heat_seconds <= deadline:
            duel.heat(policy(duel.cell.blank()), contested, partial(progress, duel))
            if duel.undecided:
                waiting.append(duel)
                continue
        duel.close()
        yield duel


def _lines(
    duel: Duel, number: int, environments: Sequence[Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    comparison = duel.comparison
    assert comparison
    why = f"{comparison.processes} processes a side were too few, so raise --budget"
    verdicts.explain_undecided(comparison, why if duel.undecided else "no common way to measure it")
    for cell, environment in zip(duel.replicates.sides, environments, strict=True):
        if cell and comparison.verdict != "removed":
            place(cell, number, environment)
            yield from store.lines_of(cell)
    yield {"kind": "comparison", **comparison.to_json()}
