"""A workload's cells: each job is run whole, from a cold start, in a process of its own."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Any

from gradmark.errors import CellError
from gradmark.measuring.entrant import Entrant
from gradmark.measuring.references import problem_arguments
from gradmark.measuring.track import Track
from gradmark.reports.text.units import seconds_text
from gradmark.results.record.details import Artifact, Compilation
from gradmark.results.statistics import estimates

LONGEST_REPEATED_S = 10.0


@dataclass
class Jobs:
    """One checked entrant's runs of the workload."""

    entrant: Entrant
    track: Track
    timed: bool
    runs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_worth_repeating(self) -> bool:
        took: float = self.runs[0]["seconds"]
        return took < LONGEST_REPEATED_S and 4 * took < self.entrant.seconds_left

    def require_time(self, calls: int) -> None:
        """Refuses a job that is sure to time out, if it makes so many calls."""
        call_s = self.entrant.call_seconds
        if not self.runs and call_s * calls > self.entrant.seconds_left:
            raise CellError(
                "timeout",
                f"not started, as at {seconds_text(call_s)} a call the job would take at least "
                f"{seconds_text(call_s * calls, 2)}: raise --timeout, or use a smaller --size",
            )

    def run(self) -> None:
        """On a worker that has been started and has done nothing since."""
        entrant, cell = self.entrant, self.entrant.cell
        entrant.load("workload")
        self.runs.append(entrant.ask("job"))
        if len(self.runs) == 1:
            results = entrant.ask("job_outputs")
            cell.outputs = results["outputs"]
            cell.arrays = {name: Artifact(**each) for name, each in results["arrays"].items()}
            cell.notes += results["notes"]
            self._check_last_call()
            if self.timed and entrant.seconds_left > 10 + 10 * entrant.call_seconds:
                cell.peak_bytes, cell.memory_method, whole = entrant.ask("job_memory")
                cell.notes += ["its memory is that of the job's first seconds"] * (not whole)
        entrant.close()

    def _check_last_call(self) -> None:
        entrant, cell = self.entrant, self.entrant.cell
        path = Path(f"{entrant.reference.path}-last")
        try:
            entrant.ask("leave_last_call", path=str(path))
            try:
                with self.track.errand(entrant.site) as referee:
                    about = problem_arguments(entrant.planned, self.track)
                    referee.ask("probe", self.track.errand_seconds, **about, path=str(path))
            except CellError as error:
                cell.notes.append(f"the job's last call could not be checked: {error.reason}")
                return
            findings = entrant.ask("check_last_call", path=str(path))
        finally:
            path.unlink(missing_ok=True)
        # Near an optimum the gradient is what is left of terms that cancel.
        rounds_off = findings["may_be_round_off"] and cell.identity.dtype == "float32"
        if findings["fault"] and not rounds_off:
            cell.rel_error, cell.outputs, cell.arrays = findings["rel_error"], None, {}
            raise CellError("wrong", f"at the job's last call, {findings['fault']}")

    def record(self) -> None:
        cell, totals = self.entrant.cell, [run["seconds"] for run in self.runs]
        middle = self.runs[totals.index(median_low(totals))]
        estimate = estimates.cold_time(totals)
        cell.status, cell.reason = "ok", None  # the job ran every pass, whatever its check did
        cell.calls = middle["calls"]
        if not self.timed:
            return
        cell.time_s, cell.time_ci_s = estimate.centre, [estimate.low, estimate.high]
        cell.samples = cell.sample_means = [[total] for total in totals]
        cell.sample_rounds = [[number] for number in range(len(totals))]
        cell.compile_s, cell.compiles = middle["compile_s"], middle["compiles"]
        cell.timeline = middle["timeline"]
        cell.compilations = [Compilation(**each) for each in middle["compilations"]]
        cell.notes += [note for note in middle["notes"] if note not in cell.notes]
        if own := middle["own_compiles"]:
            cell.notes.append(
                f"the job's own eager operations made {own} more compilations, whose time "
                f"counts as compiling"
            )
