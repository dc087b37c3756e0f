"""Look into the original, race one change after another, and keep the record up to date."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gradmark import clock
from gradmark.advice import verdicts
from gradmark.advice.budget import DEFAULT_BUDGET_S, Budget
from gradmark.advice.candidates import Candidates, candidates_for
from gradmark.advice.findings import causes_of, findings_of
from gradmark.advice.how import Code
from gradmark.advice.racing import Races
from gradmark.advice.schedule import Schedule, rounded_up
from gradmark.diagnostics import Diagnostic
from gradmark.plan.planning import PlannedCell
from gradmark.recording import Recorder
from gradmark.reports.text.progress import Observer
from gradmark.results import dearest_lines
from gradmark.results.record import store
from gradmark.results.record.advice import Attempt, Consultation
from gradmark.results.record.cell import Cell
from gradmark.results.record.details import PATTERN, TRANSLATION
from gradmark.results.record.json_forms import JsonObject, to_json
from gradmark.results.record.run import AdviceRun
from gradmark.runs import OpenRun

LATE_ORIGINAL_FACTOR = 4  # on a budget that even the original did not fit in


class Search:
    def __init__(
        self,
        run: OpenRun,
        original: PlannedCell,
        environment: dict[str, Any],
        writer: store.Writer[AdviceRun],
        observer: Observer,
        budget: Budget,
    ) -> None:
        self._pool, self._original, self._environment = run.pool, original, environment
        self._writer, self._observer, self._budget = writer, observer, budget
        self._recorder = Recorder(
            writer, observer, 1, lambda: run.pool.sources.relative_to(run.environment.folder)
        )
        self._races = Races(run, original, budget)
        self._schedule = Schedule(Candidates(), budget, race_s=0.0)

    def run(self) -> None:
        """After a Ctrl-C too, the record has all that was measured."""
        try:
            self._examine_original()
            self._try_changes()
        except KeyboardInterrupt:
            self._store(0, self._as_interrupted(self._races.today))
            self._publish(has_ended=False)
            raise
        self._publish(has_ended=True)

    def close(self) -> None:
        self._races.close()

    def _examine_original(self) -> None:
        races, started = self._races, clock.now()
        for doing in races.examine_original():
            lines = [
                *store.lines_of(replace(races.today, arrays={})),
                self._advice_line(has_ended=False),
            ]
            self._observer.advised(self._writer.preview(*lines), is_early=True)
            self._say(doing)
        self._store(0, races.today)
        causes = causes_of(races.seen, races.today)
        candidates = candidates_for(self._original, races.seen, causes)
        race_s = (clock.now() - started) / 2  # a change finds its framework and reference ready
        self._schedule = Schedule(candidates, self._budget, race_s)
        self._publish(has_ended=False)

    def _try_changes(self) -> None:
        schedule = self._schedule
        while turn := schedule.next_turn():
            self._say(f"trying: {turn.experiment.text}")
            started = clock.now()
            result = self._races.race(turn)
            if result is None:
                schedule.stopped(turn.experiment, clock.now() - started)
                continue
            self._store(1 if turn.experiment.parts else 0, result.cell)
            if result.wins and (source := result.cell.arrays.get(TRANSLATION)):
                self._translation_path.write_bytes(source.to_numpy().tobytes())
            schedule.finished(result, clock.now() - started)
            self._publish(has_ended=False)

    def _as_interrupted(self, cell: Cell) -> Cell:
        """Until it is timed, a cell says that it had no time."""
        if not (cell.cause and cell.cause.find("over-budget")):
            return cell
        surface = self._original.selection.surface
        return cell.explained(Diagnostic("run-stopped"), cell.remarks, surface)

    def _say(self, doing: str) -> None:
        share = min(1.0, self._budget.used_s / self._budget.seconds)
        self._observer.progress(share, doing)

    def _publish(self, has_ended: bool) -> None:
        """A later line supersedes an earlier one."""
        self._writer.append(self._advice_line(has_ended))
        self._observer.advised(self._writer.run, is_early=False)

    def _advice_line(self, has_ended: bool) -> JsonObject:
        seen, today, surface = self._races.seen, self._races.today, self._original.selection.surface
        results = self._schedule.results
        if not seen.graph:  # the checkpoints were guesses
            results = [
                it
                for it in results
                if (it.experiment.kind, it.cell.status) != ("checkpoint", "unsupported")
            ]
        winners = verdicts.winners(results)
        code = Code(self._original, seen.graph, self._colouring_path, self._translation_path)
        why_untried = Diagnostic("over-budget" if has_ended else "not-yet-tried")
        consultation = Consultation(
            original=self._original.identity,
            findings=findings_of(seen, today, surface, verdicts.fruitless_rules(results)),
            advice=[each.as_advice(code) for each in winners],
            tried=[each.as_attempt(surface) for each in results if each not in winners],
            untried=[
                Attempt(each.kind, each.text, diagnostics=[why_untried])
                for each in self._schedule.untried
            ],
            cost_ratio=seen.cost_ratio,
            dearest_for_time=dearest_lines.by_time(seen),
            dearest_for_memory=dearest_lines.by_memory(seen),
            needed_budget_s=self._needed_budget_s() if has_ended else None,
            has_ended=has_ended,
        )
        return advice_line(consultation)

    def _needed_budget_s(self) -> float | None:
        for_changes = self._schedule.budget_that_would_do()
        if self._races.today.find("over-budget", "no-time-for"):
            return max(for_changes or 0.0, budget_for_a_late_original(self._budget))
        return for_changes

    @property
    def _colouring_path(self) -> Path:
        return self._writer.run.path.absolute().with_suffix(".colouring.npz")

    @property
    def _translation_path(self) -> Path:
        return self._writer.run.path.absolute().with_suffix(".translation.py")

    def _store(self, race: int, cell: Cell) -> None:
        """A colouring goes beside the record, where the user's own code can load it."""
        self._pool.sources.require_unchanged()
        cell = replace(cell, arrays=dict(cell.arrays))
        if "colours" in cell.arrays:
            _move_colouring(cell, self._colouring_path.with_suffix(f".{cell.mode}.npz"))
        self._recorder.store(race, self._environment, cell)


def advice_line(consultation: Consultation) -> JsonObject:
    return {"kind": "advice", **to_json(consultation)}


def budget_for_a_late_original(budget: Budget) -> float:
    """Nothing has shown how long it would take, so this is a guess."""
    return rounded_up(max(DEFAULT_BUDGET_S, LATE_ORIGINAL_FACTOR * budget.seconds))


def _move_colouring(cell: Cell, path: Path) -> None:
    import numpy as np

    names = [name for name in cell.arrays if name != PATTERN]
    colouring: dict[str, Any] = {name: cell.arrays.pop(name).to_numpy() for name in names}
    np.savez_compressed(path, **colouring)
