"""A race of workloads, from top to bottom. Each job is run whole and cold, in a new process."""

import math
import random
from dataclasses import dataclass, replace
from statistics import median_low

from gradmark import clock
from gradmark.diagnostics.units import seconds_text
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.checks import (
    check,
    check_again,
    check_last_call,
    keep,
    make_first_call,
    note_patches,
)
from gradmark.measuring.race import Race
from gradmark.protocol import R, Request
from gradmark.results.record.cell import Cell
from gradmark.results.statistics import estimates
from gradmark.worker import messages
from gradmark.worker.replies import JobOutputs, JobTiming, PeakMemory


@dataclass(frozen=True)
class _Jobs:
    """One cell's runs of the workload. The first gives the outputs and the memory."""

    timings: list[JobTiming]
    outputs: JobOutputs
    peak: PeakMemory


class _Reruns:
    """Further runs of a job in its worker, off the clock. One that fails costs only its answer.

    Together they may take what is left of the cell's timeout, but they are not charged to it.
    """

    def __init__(self, handle: CellHandle, timing: JobTiming) -> None:
        self._handle, self._running_s = handle, timing.seconds - timing.compile_s
        self._deadline = min(clock.now() + handle.seconds_left, handle.planned.deadline)
        self._failure: str | None = None
        flag = "--budget" if self._deadline == handle.planned.deadline else "--timeout"
        self._no_time = f"another run of the job does not fit in the time left: raise {flag}"

    def ask(self, request: Request[R], otherwise: str) -> R | None:
        """Without an answer, the cell gets a note that begins with `otherwise`."""
        seconds_left = self._deadline - clock.now()
        if not self._failure and seconds_left > self._running_s:
            try:
                return self._handle.ask(request, seconds_left)
            except CellError as error:
                failed = f"another run of the job failed: {error.reason}"
                self._failure = self._no_time if error.status == "timeout" else failed
        self._handle.note(f"{otherwise}, as {self._failure or self._no_time}")
        return None


def measure_workloads(race: Race) -> dict[CellHandle, Cell]:
    """Returns the cells that did not fail."""
    config = race.config
    race.phase("starting", until=0.1)
    race.start_workers(race.running)

    race.phase("checking", until=0.25)
    call_s = race.alone(lambda handle: _check_one_call(race, handle))
    race.compare_passing_cells()
    race.references.end_workers()

    # The quickest go first, and tell how many calls the others would have to make.
    repeats, calls = (config.jobs if config.timed else 1), list[int]()
    race.phase("starting", until=0.25)
    # Cells with a deadline come last, as they were listed.
    order = sorted(race.running, key=lambda h: math.inf if h.is_optional else call_s[h])
    race.start_workers(order, for_job=True)
    race.phase("running the job on", until=0.25 + 0.75 / repeats)
    jobs = race.alone(lambda handle: _first_job(race, handle, call_s[handle], calls), order)

    for number in range(2, repeats + 1):
        if again := [each for each in race.running if _is_worth_repeating(each, jobs[each])]:
            race.phase("starting", until=0.25 + 0.75 * (number - 1) / repeats)
            race.start_workers(again, for_job=True)
            race.phase("running the job on", until=0.25 + 0.75 * number / repeats)
            race.alone(lambda h: _repeat_job(race, h, jobs[h]), random.sample(again, len(again)))

    return {handle: _cell(handle, jobs[handle]) for handle in race.running}


def _check_one_call(race: Race, handle: CellHandle) -> float:
    """Returns about how long a whole call takes."""
    first = make_first_call(handle, race.reference(handle))
    keep(handle, check(handle, first, race.reference(handle)))
    note_patches(handle)
    call_s = handle.ask(messages.WarmUp("cell", race.config.warm_up_s)) / first.later_time_share
    keep(handle, check_again(handle, first, race.reference(handle), handle.check))
    note_patches(handle)
    handle.close()  # it has compiled, and a job starts cold
    return call_s


def _first_job(race: Race, handle: CellHandle, call_s: float, others_calls: list[int]) -> _Jobs:
    if (least_s := call_s * min(others_calls, default=1)) > handle.seconds_left:
        raise CellError(
            "timeout",
            f"not started, as at {seconds_text(call_s)} a call the job would take at least "
            f"{seconds_text(least_s, 2)}: raise --timeout",
        )
    with handle.within_budget():
        timing = _run_job_with_modules_or_dicts(race, handle)
    others_calls.append(timing.calls)
    outputs, peak = handle.ask(messages.GetJobOutputs()), PeakMemory()
    handle.note(*outputs.notes)
    assert handle.first_call
    keep(handle, check_last_call(handle, handle.first_call, handle.check))
    reruns = _Reruns(handle, timing)
    if timing.has_bounded_loop:
        doubt = "it is not known whether its loops converge within max_steps after its first call"
        handle.note(*reruns.ask(messages.WatchJobLoops(), doubt) or [])
    if race.config.timed:
        peak = reruns.ask(messages.MeasureJobMemory(), "its memory is not measured") or peak
        handle.note(*peak.notes)
    handle.close()
    return _Jobs([timing], outputs, peak)


def _run_job(race: Race, handle: CellHandle) -> JobTiming:
    problem, path = handle.planned.problem, race.reference(handle).inputs_path
    handle.load(messages.OpenWorkload(problem, handle.identity, path, handle.modules_as_dicts))
    return handle.ask(messages.RunJob())


def _run_job_with_modules_or_dicts(race: Race, handle: CellHandle) -> JobTiming:
    """A job may be written for a dict of a module's parameters. It then starts cold again."""
    try:
        return _run_job(race, handle)
    except CellError as error:
        if error.status != "error" or not race.reference(handle).facts.has_modules:
            raise
        reason = error.reason
    handle.modules_as_dicts = True
    handle.start(for_job=True)
    race.pin_for_timing(handle)
    try:
        timing = _run_job(race, handle)
    except CellError as error:
        if error.reason == reason:
            raise
        both = f"{reason}. Given a dict of the module's parameters instead: {error.reason}"
        raise CellError(error.status, both) from error
    handle.note(
        f"the job got a dict of the module's parameters, as it fails with a module: {reason}"
    )
    return timing


def _is_worth_repeating(handle: CellHandle, jobs: _Jobs) -> bool:
    seconds_left = min(handle.seconds_left, handle.planned.deadline - clock.now())
    return jobs.timings[0].seconds < min(handle.config.max_repeated_job_s, seconds_left / 4)


def _repeat_job(race: Race, handle: CellHandle, jobs: _Jobs) -> None:
    jobs.timings.append(_run_job(race, handle))
    handle.close()


def _cell(handle: CellHandle, jobs: _Jobs) -> Cell:
    totals = [timing.seconds for timing in jobs.timings]
    middle, estimate = jobs.timings[totals.index(median_low(totals))], estimates.cold_time(totals)
    outputs = jobs.outputs
    cell = replace(
        handle.cell(), outputs=outputs.numbers, arrays=outputs.arrays, calls=middle.calls
    )
    if not handle.config.timed:
        return cell
    handle.note(*middle.notes)
    if middle.own_compiles:
        handle.note(
            f"the job's own eager operations made {middle.own_compiles} more compilations, whose "
            f"time counts as compiling"
        )
    return replace(
        cell,
        notes=handle.cell().notes,
        time_s=estimate.centre,
        time_ci_s=[estimate.low, estimate.high],
        samples=[[total] for total in totals],
        sample_means=[[total] for total in totals],
        sample_rounds=[[number] for number in range(len(totals))],
        compile_s=middle.compile_s,
        compiles=middle.compiles,
        compilations=middle.compilations,
        timeline=middle.timeline,
        peak_bytes=jobs.peak.size,
        memory_method=jobs.peak.method,
    )
