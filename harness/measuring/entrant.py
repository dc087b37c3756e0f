"""One cell's way through a race: its worker, its time allowance and what is known of it so far."""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import Any

from gradmark.errors import CellError
from gradmark.measuring.cores import pin, usable_cores
from gradmark.measuring.process import WorkerProcess
from gradmark.measuring.references import Reference
from gradmark.measuring.series import Series, Turn
from gradmark.measuring.site import Site
from gradmark.measuring.track import Track
from gradmark.planning import PlannedCell
from gradmark.results.record.cell import MEASURED
from gradmark.results.record.details import TRACE, Artifact, ProfileRow

OTHER_DRAWS = (
    "it is right in float64, but gives other values in float32, so it cannot be checked there. "
    "Frameworks draw other random numbers in each dtype: draw them in the inputs function"
)
START_S = 600.0  # a framework's start-up is not charged to the cell's timeout
LONGEST_PASSES_S = 0.3  # beyond it, some chunks are timed and the rest is estimated
LONGEST_MATRIX_S = 2.0  # a matrix has no quicker way, so it gets longer
FEWEST_CALLS = 40  # a timeout must have room for about so many
CLOSING_CALLS = 8  # the last check and the memory meter need time for about so many
LEAST_ALONE_S, ALONE_FACTOR = 30.0, 5  # the function alone gets that, and so many first calls
BUSY = 2.0
STARVED = 0.8
OVERDRAWN = 1.2


class Entrant:
    def __init__(self, track: Track, site: Site, planned: PlannedCell) -> None:
        self.site, self.planned = site, planned
        self.cell = planned.blank()
        self.series: list[Series] = []
        self.seconds_left = track.limits.timeout
        self._track = track
        self._worker: WorkerProcess | None = None
        self._rounds_off = False

    @property
    def running(self) -> bool:
        return self.cell.status in MEASURED

    def fail(self, error: CellError) -> None:
        self.cell.status, self.cell.reason = error.status, error.reason
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    def start(self, for_job: bool = False, profiled: bool = False) -> None:
        it = self.cell.identity
        if it.threads > (cores := len(usable_cores())):
            raise CellError("unavailable", f"this machine has {cores} cores: use fewer --threads")
        self._worker = self._track.start_worker(
            self.site, self.planned.backend, it.threads, device=it.device
        )
        self.cell.startup_s = self._worker.ask(
            "start",
            START_S,
            backend=it.backend,
            dtype=it.dtype,
            threads=it.threads,
            device=it.device,
            dynamic=it.options.get("dynamic", False),
            whole_job=for_job,
            profiled=profiled,
        )

    def prepare(self, reference: Reference) -> None:
        self.reference = reference
        self.cell.inputs_digest = reference.digest
        self.cell.notes += reference.notes
        self.load(self.planned.operator.called)

    def load(self, op: str) -> None:
        assert self._worker
        it = self.cell.identity
        pin(self._worker.pid, self._track.cores.claimed[: it.threads])
        self._worker.ask(
            "prepare",
            self._track.errand_seconds,
            source=self.planned.problem.source,
            name=it.problem,
            variant=it.variant,
            op=op,
            options=it.options,
            reference=str(self.reference.path),
            inputs=str(self.reference.inputs_path),
        )

    def call_cold(self) -> None:
        longest = LONGEST_MATRIX_S if self.planned.operator.is_matrix else LONGEST_PASSES_S
        longest = min(longest, self.seconds_left / FEWEST_CALLS)
        self._cold = self.ask("cold", longest_call_s=longest)
        self.cell.compiles = self._cold["compiles"]
        self.cell.startup_s += self._cold["import_s"]
        self.cell.notes += self._cold["notes"]
        if (share := self._cold["passes_share"]) < 1:
            self.cell.status = "estimated"
            self.cell.reason = (
                f"a pass for every entry takes over {longest:.2g} s, so 1 in {1 / share:,.0f} "
                f"was run and checked; for so many entries, {self._cold['quicker_way']}"
            )

    def check(self) -> None:
        findings = self.ask("check")
        cell = self.cell
        cell.value, cell.derivative_norm = findings["value"], findings["derivative_norm"]
        cell.rel_error = findings["rel_error"]
        cell.notes += findings["notes"]
        if findings["fault"]:
            self._rounds_off = findings["may_be_round_off"] and self._is_right_in_float64()
            native = self.planned.problem.implementations[0].using is not None
            drawn = native and findings["other_value"] and not findings["may_be_round_off"]
            if drawn and self._is_right_in_float64():
                raise CellError("unsupported", OTHER_DRAWS)
            if not self._rounds_off:
                raise CellError("wrong", findings["fault"])
            cell.notes.append(
                f"float32 round-off puts it {cell.rel_error:.1g} off; in float64 it is right"
            )

    def recheck(self) -> None:
        findings = self.ask("recheck")
        if findings["fault"] and not (self._rounds_off and findings["may_be_round_off"]):
            self.cell.rel_error = findings["rel_error"]
            raise CellError("wrong", f"after repeated calls, {findings['fault']}")

    def calibrate(self) -> None:
        self.series.append(Series("main", self.ask("calibrate", which="main")))

    @property
    def call_seconds(self) -> float:
        """About how long a whole call takes, once calibrated."""
        return self.series[0].about / float(self._cold["share"])

    def profile(self) -> None:
        found = self.ask("profile")
        self.cell.profile = [ProfileRow(**row) for row in found["rows"]]
        self.cell.arrays[TRACE] = Artifact(**found["trace"])
        if not self.cell.profile:
            self.cell.notes.append("its profiler saw no operation")

    def add_function_alone(self) -> None:
        """It is an extra, so nothing that befalls it costs the cell its own figures."""
        if self.planned.value_variant is None:
            return
        left = self.seconds_left
        allowed = min(left, LEAST_ALONE_S + ALONE_FACTOR * self._cold["seconds"])
        try:
            self.seconds_left = allowed
            fault = self.ask("add_value", variant=self.planned.value_variant)
            if not fault:
                self.series.append(Series("value", self.ask("calibrate", which="value")))
        except CellError as error:
            fault = f"not done in {allowed:.0f} s" if error.status == "timeout" else error.reason
            if error.status in ("timeout", "oom", "crashed"):
                self._start_again()
        finally:
            self.seconds_left = left
        if fault:
            self.cell.notes.append(
                f"no derivative ÷ function, as the function alone fails: {fault}"
            )

    def _start_again(self) -> None:
        """In a new worker, as far as the last had come. The first call's figures stand."""
        self.close()
        self.seconds_left = self._track.limits.timeout
        self.start()
        self.load(self.planned.operator.called)
        self.ask("cold", longest_call_s=math.inf if self._cold["share"] == 1 else 0.0)
        self.ask("calibrate", which="main")

    def has_time_for(self, series: Series) -> bool:
        """Sampling stops before it would itself cause a timeout."""
        closing = CLOSING_CALLS * self.series[0].about + self._track.limits.timeout / 2
        return len(series.turns) < 2 or self.seconds_left > closing

    def sample(self, series: Series, round_: int) -> None:
        assert self._worker
        self._worker.printed()
        figures = self.ask("sample", which=series.which, about=series.about)
        series.turns[round_] = Turn(**figures, series=series)
        note = "it prints while being timed, and the printing is timed too"
        if self._worker.printed() and series.which == "main" and note not in self.cell.notes:
            self.cell.notes.append(note)

    def measure_memory(self) -> None:
        self.cell.peak_bytes, self.cell.memory_method = self.ask("memory")

    def record(self) -> None:
        cell, share = self.cell, self._cold["share"]
        main, *alone = self.series
        estimate = main.estimate()
        cell.time_s = estimate.centre / share
        cell.time_ci_s = [estimate.low / share, estimate.high / share]
        cell.samples = [[seconds / share for seconds in main.figures("seconds")]]
        cell.sample_means = [[seconds / share for seconds in main.figures("mean")]]
        cell.sample_rounds = [list(main.turns)]
        cell.value_time_s = alone[0].estimate().centre if alone else None
        usual = main.usual("mean") / share * self._cold["cold_share"]
        cell.compile_s = max(0.0, self._cold["seconds"] - usual)
        cell.cpu_share = main.usual("cpu_share")
        cell.page_faults = main.usual("page_faults") / share
        if cell.identity.device == "cpu":
            cell.notes += self._crowding(cell.cpu_share)
        cell.uneven = main.uneven
        if cell.uneven:
            cell.notes.append("some calls take far longer than others, so its time is their mean")
        elif main.usual("seconds") > BUSY * estimate.centre:
            cell.notes.append("the machine was busy: most samples took over twice this time")

    def _crowding(self, cpu_share: float) -> list[str]:
        notes = []
        if self._track.cores.crowded:
            notes.append("other runs held the cores, so it was not pinned: run one at a time")
        if cpu_share < STARVED:
            notes.append(
                f"it had {cpu_share:.0%} of a core: it waits for something, or it was starved "
                f"of CPU by a busy machine"
            )
        if cpu_share > OVERDRAWN * self.cell.identity.threads:
            notes.append(f"it used {cpu_share:.1f} cores, more than --threads allows")
        return notes

    def _is_right_in_float64(self) -> bool:
        """Tells round-off from a mistake: the same code, at the same inputs, in a wider type."""
        if self.cell.identity.dtype == "float64":
            return False
        wider = replace(self.planned, identity=replace(self.cell.identity, dtype="float64"))
        with closing(Entrant(self._track, self.site, wider)) as twin:
            try:
                twin.start()
                twin.prepare(self.reference)
                twin.call_cold()
                twin.check()
            except CellError:
                return False
        return True

    def ask(self, step: str, /, **arguments: Any) -> Any:
        assert self._worker
        started = time.monotonic()
        try:
            return self._worker.ask(step, self.seconds_left, **arguments)
        finally:
            self.seconds_left -= time.monotonic() - started
