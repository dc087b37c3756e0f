"""How far a race has come, and how long the rest should take."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.phase_results import EarlyFigures, PhaseResults, Started, WarmedUp
from gradmark.measuring.phases import Pace, Phase
from gradmark.worker.replies import FirstCall, JobTiming

# It gets the share that is done, what is being done, and the seconds left if they can be told.
Progress = Callable[[float, str, float | None], None]


class RaceProgress:
    def __init__(
        self, course: Sequence[Phase], tell: Progress, pace: Callable[[], Pace | None]
    ) -> None:
        self._ahead, self._tell, self._pace = list(course), tell, pace
        self._whole_weight = sum(phase.weight for phase in course)
        self._done = 0.0  # of the first phase ahead

    def report(self, phase: Phase, done: float, detail: str = "") -> None:
        """That share of the phase is `done`. Any phase before it has ended, or was not needed."""
        del self._ahead[: self._ahead.index(phase)]
        self._done = done
        self.say(f"{phase.doing} {detail}".rstrip())

    def say(self, doing: str) -> None:
        """For a part of the phase that has a name of its own."""
        share = 1 - self._left(lambda phase: phase.weight) / self._whole_weight
        pace = self._pace()
        seconds_left = self._left(lambda phase: phase.seconds(pace)) if pace else None
        self._tell(max(0.0, share), doing, seconds_left)

    def _left(self, amount: Callable[[Phase], float]) -> float:
        return sum(map(amount, self._ahead)) - self._done * amount(self._ahead[0])


def pace_of(cells: Mapping[CellHandle, PhaseResults]) -> Pace | None:
    """None until a call, or for workloads a job, has been timed."""
    starts, firsts, calls, jobs, repeated = [], [], [], [], []
    for handle, results in cells.items():
        if started := results.latest(Started):
            starts.append(started.seconds)
        if first := results.latest(FirstCall):
            firsts.append(first.seconds)
            calls.append(_call_s(first, results))
        if job := results.latest(JobTiming):
            jobs.append(job.seconds)
            repeated.append(job.seconds if job.seconds < handle.config.max_repeated_job_s else 0.0)
    is_workload = any(handle.planned.operator.is_workload for handle in cells)
    if not firsts or (is_workload and not jobs):
        return None

    def for_all(seconds: list[float]) -> float:
        return len(cells) * fmean(seconds) if seconds else 0.0

    return Pace(
        cells=len(cells),
        starts_s=for_all(starts),
        first_calls_s=for_all(firsts),
        calls_s=for_all(calls),
        quickest_call_s=min(calls),
        jobs_s=for_all(jobs),
        repeated_jobs_s=for_all(repeated),
    )


def _call_s(first: FirstCall, results: PhaseResults) -> float:
    """A first call that compiled says nothing of the next."""
    if later := results.latest(WarmedUp) or results.latest(EarlyFigures):
        return later.call_s
    return 0.0 if first.compiles else first.seconds
