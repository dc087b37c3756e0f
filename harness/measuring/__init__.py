"""From planned cells to measured ones, for a run, a gate, a cluster's host and pytest alike."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from gradmark.measuring import phases
from gradmark.measuring.calls import measure_calls
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.progress import Progress
from gradmark.measuring.race import Listeners, Race
from gradmark.measuring.references import Entry, References
from gradmark.measuring.workloads import measure_workloads
from gradmark.plan.planning import PlannedCell
from gradmark.plan.refusals import Refusal
from gradmark.plan.selection import Selection
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import Launcher
from gradmark.processes.pool import WorkerPool
from gradmark.results.record.cell import Cell


@dataclass(frozen=True)
class Setup:
    """How to measure. A caller that makes many runs may lend them one launcher."""

    config: MeasureConfig = field(default_factory=MeasureConfig)
    launcher: Launcher | None = None

    def config_for(self, selection: Selection) -> MeasureConfig:
        return self.config.quick() if selection.quick else self.config

    def open_pool(self, selection: Selection) -> "closing[WorkerPool]":
        cores = max(selection.threads) if self.config.timed or self.config.profiled else 0
        return closing(WorkerPool(selection.timeout, selection.max_memory, cores, self.launcher))


def measure(
    entries: Sequence[Entry],
    pool: WorkerPool,
    config: MeasureConfig,
    progress: Progress = lambda share, doing, seconds_left: None,
    *,
    references: References | None = None,
    on_failure: Callable[[Cell], None] = lambda cell: None,
    on_early_figures: Callable[[list[Cell]], None] | None = None,
) -> list[Cell]:
    """Run one race, and return its cells in the order of the entries.

    Races of the same cells may share `references`. `on_failure` gets each failed cell at once.
    If the check will take long, `on_early_figures` first gets the cells with a rough time and their
    memory, which are not for the record.
    """

    def failed(cell: Cell) -> None:
        pool.sources.require_unchanged()
        on_failure(cell)

    if entries[0][1].operator.is_workload:
        pipeline, course = measure_workloads, phases.of_workloads(config)
    else:
        pipeline, course = measure_calls, phases.of_calls(config)
    listeners = Listeners(progress, failed, on_early_figures)
    handles = [CellHandle(it, _if_installed(it, cell), pool, config) for it, cell in entries]
    with (
        closing(References(pool, config)) as own,
        closing(Race(handles, pool, config, references or own, course, listeners)) as race,
    ):
        pipeline(race)
    pool.sources.require_unchanged()
    return [race.cell(handle) for handle in race.handles]


def _if_installed(environment: WorkerEnvironment, cell: PlannedCell) -> PlannedCell:
    """The plan cannot tell, since a cluster's host may have what its client lacks."""
    lack = environment.installation_of(cell.backend.family).lack
    return (
        replace(cell, refusal=Refusal("unavailable", lack)) if lack and not cell.refusal else cell
    )
