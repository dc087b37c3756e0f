"""A run's races, as jobs for a cluster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from gradmark.cluster import host
from gradmark.cluster.file_bundle import FileBundle
from gradmark.cluster.worker_registry import Environments
from gradmark.diagnostics import quoted
from gradmark.measuring import measure
from gradmark.plan.planning import PlannedCell
from gradmark.recording import Recorder
from gradmark.results.record.cell import Cell


@dataclass(frozen=True)
class _Task:
    token: str
    race: list[PlannedCell]
    paths: Mapping[str, str]

    def __call__(self) -> list[Cell]:
        with host.turn(self.token) as (state, pool):
            [environment] = state.environments
            entries = [(environment, state.moved(cell, self.paths)) for cell in self.race]
            cells = measure(entries, pool, state.spec.config)
        return [
            replace(cell, identity=planned.identity, reason=state.as_on_client(cell.reason))
            for cell, planned in zip(cells, self.race, strict=True)
        ]


class RaceJobs:
    def __init__(
        self, races: Mapping[int, list[PlannedCell]], bundle: FileBundle, recorder: Recorder
    ) -> None:
        self._races, self._bundle, self._recorder = races, bundle, recorder
        self.observer = recorder.observer

    @property
    def remedy(self) -> str:
        return f"go on with --resume {self._recorder.run.path}"

    def task(self, number: int, token: str, host_name: str) -> Callable[[], list[Cell]]:
        race = self._recorder.skip_larger_than_failed(self._races[number])
        self._recorder.progress(race, 0.0, f"racing on {host_name}")
        return _Task(token, race, self._bundle.named_paths(race))

    def finish(self, number: int, environments: Environments, result: list[Cell]) -> None:
        for cell in result:
            self._bundle.explain(cell)
        self._recorder.finish(number, environments[0], result)

    def crashed(self, number: int, reason: str) -> list[Cell]:
        return [planned.cell("crashed", quoted(reason)) for planned in self._races[number]]
