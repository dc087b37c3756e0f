"""A gate from end to end: two sides → pairs of cells → batches until decided → record."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gradmark import clock, recording
from gradmark.cluster.connection import connected
from gradmark.cluster.worker_registry import Environments
from gradmark.diagnostics import Diagnostic
from gradmark.gate import measurer
from gradmark.gate.cell_comparison import Settled
from gradmark.gate.file_guard import FileGuard
from gradmark.gate.on_cluster import settle_on_cluster
from gradmark.gate.preparation import GateOptions, PreparedGate, prepare
from gradmark.gate.settling import settle
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.selection import Selection
from gradmark.reports.text.progress import Observer
from gradmark.results.compare import verdicts
from gradmark.results.record import store
from gradmark.results.record.cell import Cell
from gradmark.results.record.environments import differences
from gradmark.results.record.header import GateHeader, GatePlan
from gradmark.results.record.json_forms import comparison_json
from gradmark.results.record.run import GateRun
from gradmark.user_files.missing import failure_of


def run_gate(
    selection: Selection,
    options: GateOptions,
    command: Sequence[str],
    out: Path | None,
    observer: Observer,
    config: MeasureConfig,
) -> GateRun:
    started = clock.now()
    with measurer.opened(selection, config) as measuring, connected(options.scheduler) as client:
        gate = prepare(selection, options, measuring.pool)
        guard = gate.base.guard
        empty = GateRun(out or store.new_path(), _header(gate, command, options.strict))
        with closing(store.Writer.create(empty)) as writer, gate.base.explaining_refusals():

            def record(settled: Settled, described: Environments) -> None:
                if guard and settled.base and settled.head:
                    _require_files(guard, settled.base, settled.head)
                writer.append(*_lines(settled, described, writer.run))

            observer.opened(writer.run)
            if client:
                settle_on_cluster(client, gate, measuring, record, observer)
            else:
                environments = [gate.base.environment, gate.head.environment]
                deadline = started + gate.budget_s
                for settled in settle(gate.planned, environments, measuring, deadline, observer):
                    record(settled, gate.described)
            if guard and (warning := guard.warning()):
                observer.warn(warning.words(selection.surface))
            return writer.run


def _header(gate: PreparedGate, command: Sequence[str], strict: bool) -> GateHeader:
    plan = GatePlan(
        base=gate.base.title,
        head=gate.head.title,
        differences=differences(*gate.described),
        lent=gate.base.loan.lent if gate.base.loan else [],
        strict=strict,
        budget_s=gate.budget_s,
        comparisons=len(gate.planned),
    )
    common = recording.header(command, "run", gate.selection, gate.problems)
    return GateHeader(**vars(common), gate=plan)


def _require_files(guard: FileGuard, base: Cell, head: Cell) -> None:
    """A base that only lacks a file must give no verdict."""
    if failure := failure_of(base):
        guard.require_files_of(failure)
        if head.status != base.status:
            guard.require_files_in_source(Diagnostic("mentioned-and-failed", cause=failure))
    elif verdicts.do_other_work(base, head):
        guard.require_files_in_source(Diagnostic("mentioned-and-differs"))


def _lines(settled: Settled, described: Environments, run: GateRun) -> Iterator[Mapping[str, Any]]:
    comparison = settled.comparison
    yield from {it["id"]: it for it in described if it["id"] not in run.environments}.values()
    for cell, environment in zip((settled.base, settled.head), described, strict=True):
        if cell and comparison.verdict != "removed":
            recording.place(cell, len(run.comparisons), environment)
            yield from store.lines_of(cell)
    places = comparison.named_lines
    if comparison.fails():
        places += [place for each in comparison.diagnostics for place in each.lines]
    yield from recording.excerpt_lines(places, run)
    yield {"kind": "comparison", **comparison_json(comparison)}
