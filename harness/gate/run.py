"""A gate from end to end: two sides → pairs of cells → batches until decided → record."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradmark import clock, recording
from gradmark.cluster.connection import connected
from gradmark.errors import UsageError
from gradmark.gate.cell_comparison import Settled
from gradmark.gate.config import load_policy
from gradmark.gate.pairing import PlannedComparison, has_two_sides, load_sides, pair_up
from gradmark.gate.settling import settle
from gradmark.gate.sides import Base, Side, make_sides
from gradmark.measuring import Setup
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.discovery import environment_records
from gradmark.plan.selection import Selection
from gradmark.processes.launcher import Launcher
from gradmark.processes.pool import WorkerPool
from gradmark.reports.text.changes import listed
from gradmark.reports.text.progress import Observer
from gradmark.results.compare import verdicts
from gradmark.results.record import store
from gradmark.results.record.environments import differences
from gradmark.results.record.header import GateHeader, GatePlan
from gradmark.results.record.json_forms import comparison_json
from gradmark.results.record.run import GateRun
from gradmark.source_lines import places_in

BUDGET_PER_CELL_S = 60.0


@dataclass(frozen=True)
class GateOptions:
    base: Base
    threshold: str | None = None
    budget: float | None = None
    strict: bool = False
    scheduler: Any = None

    def __post_init__(self) -> None:
        require_budget(self.budget)


def require_budget(seconds: float | None) -> None:
    if seconds is not None and not 0 <= seconds < math.inf:
        raise UsageError(f"--budget {seconds:g}: give a number of seconds")


@contextmanager
def pool_of_new_interpreters(selection: Selection, config: MeasureConfig) -> Iterator[WorkerPool]:
    """Children of one fork server share its heap, and would count as one process."""
    launcher = Launcher(forks=False)
    with closing(launcher), Setup(config, launcher).open_pool(selection) as pool:
        yield pool


def run_gate(
    selection: Selection,
    options: GateOptions,
    command: Sequence[str],
    out: Path | None,
    observer: Observer,
    config: MeasureConfig,
) -> GateRun:
    started = clock.now()
    config = config.quick() if selection.quick else config
    with (
        pool_of_new_interpreters(selection, config) as pool,
        connected(options.scheduler) as client,
    ):
        sides = make_sides(options.base, selection, pool.scratch)
        here = environment_records(pool, [side.environment for side in sides], selection.devices)
        (base, old), (head, new) = load_sides(pool, sides, selection)
        environments = [base.environment, head.environment]
        pairing = pair_up(old, new, selection)
        names = [each.name for each in pairing.problems]
        policy = load_policy(Path.cwd(), names, options.threshold)
        planned = PlannedComparison.of_each(pairing.pairs, policy)

        two_sided = sum(map(has_two_sides, pairing.pairs))
        budget = BUDGET_PER_CELL_S * two_sided if options.budget is None else options.budget
        common = recording.header(command, "run", selection, pairing.problems)
        plan = GatePlan(
            base=base.title,
            head=head.title,
            differences=differences(*here),
            lent=base.loan.lent if base.loan else [],
            strict=options.strict,
            budget_s=budget,
            comparisons=len(planned),
        )
        header = GateHeader(**vars(common), gate=plan)
        with (
            closing(store.Writer.create(GateRun(out or store.new_path(), header))) as writer,
            base.explaining_refusals(),
        ):

            def record(settled: Settled, where: Sequence[Mapping[str, Any]]) -> None:
                _require_files(base, settled)
                writer.append(*_lines(settled, where, writer.run))

            observer.opened(writer.run)
            if client:
                from gradmark.gate.on_cluster import GateJobs

                jobs = GateJobs(planned, budget / max(1, two_sided), record, observer)
                imported = pool.sources.relative_to(Path.cwd())
                jobs.run(client, selection, config, (base, head), imported, here[-1])
            else:
                for each in settle(planned, environments, pool, config, started + budget, observer):
                    record(each, here)
            _warn_of_files(base, observer)
            return writer.run


def _require_files(base: Side, settled: Settled) -> None:
    """A base that only lacks a file must give no verdict."""
    old, new = settled.sides
    if not (base.loan and old and new):
        return
    if old.status in ("error", "crashed"):
        base.require_files_of(old.reason or "")
        if new.status != old.status:
            base.loan.require_files_in_source(base.name, f"it failed: {old.reason}")
    elif verdicts.do_other_work(old, new):
        base.loan.require_files_in_source(base.name, "the sides differ in their inputs or values.")


def _warn_of_files(base: Side, observer: Observer) -> None:
    """It may have fallen back on something else, without a sign."""
    if base.loan and (paths := base.loan.mentioned_and_lacking()):
        names = listed([os.path.relpath(path) for path in paths])
        observer.warn(
            f"the base ran without {names}, which its source mentions. {base.loan.remedy(paths[0])}"
        )


def _lines(
    settled: Settled, environments: Sequence[Mapping[str, Any]], run: GateRun
) -> Iterator[Mapping[str, Any]]:
    yield from {it["id"]: it for it in environments if it["id"] not in run.environments}.values()
    for side, environment in zip(settled.sides, environments, strict=True):
        if side and settled.comparison.verdict != "removed":
            recording.place(side, len(run.comparisons), environment)
            yield from store.lines_of(side)
    found = settled.comparison
    places = [*found.named_lines, *(places_in(found.reason or "") if found.fails() else [])]
    yield from recording.excerpt_lines(places, run)
    yield {"kind": "comparison", **comparison_json(found)}
