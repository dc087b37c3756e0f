"""The phases of a race: what each is called, and about how long it takes."""

from collections.abc import Callable
from dataclasses import dataclass

from gradmark.measuring.config import MeasureConfig

CHECK_CALLS = 25  # the reference's finite differences take about as long as so many calls
ROUNDS_S = 0.4  # for a cell whose calls are short


@dataclass(frozen=True)
class Pace:
    """Seconds for all of a race's cells together, going by those that have been measured."""

    cells: int
    starts_s: float
    first_calls_s: float
    calls_s: float  # one call of each
    quickest_call_s: float
    jobs_s: float
    repeated_jobs_s: float  # of those that are short enough to be run again


@dataclass(frozen=True, eq=False)
class Phase:
    doing: str  # what follows it is the names of the cells at work
    weight: float  # of its part of the progress bar
    seconds: Callable[[Pace], float] = lambda pace: 0.0


REFERENCE = Phase("making the inputs and the reference", 1.5)
START = Phase("starting", 1, lambda pace: pace.starts_s)
FIRST_CALL = Phase("making the first call on", 3, lambda pace: pace.first_calls_s)
EARLY_TIME = Phase("timing one call on", 0)
EARLY_MEMORY = Phase("measuring the memory of", 0)
CHECK = Phase("checking", 1, lambda pace: CHECK_CALLS * pace.quickest_call_s + pace.calls_s)
WARM_UP = Phase("warming up", 0.5, lambda pace: 2 * pace.calls_s)
FUNCTION_ALONE = Phase("preparing the function alone on", 1, lambda pace: pace.first_calls_s / 2)
ROUNDS = Phase("timing", 2, lambda pace: ROUNDS_S * pace.cells + 8 * pace.calls_s)
PROFILE = Phase("profiling", 1, lambda pace: pace.first_calls_s)
SECOND_CHECK = Phase("checking the last result of", 0.5, lambda pace: pace.calls_s)
MEMORY = Phase("measuring the memory of", 0.5, lambda pace: 3 * pace.calls_s)
ROOFLINE = Phase("measuring the machine's limits", 0)
FIRST_JOB = Phase("running the job on", 12, lambda pace: 2 * pace.jobs_s)  # and again for memory
LATER_JOB = Phase("running the job again on", 6, lambda pace: pace.repeated_jobs_s)


def of_calls(config: MeasureConfig) -> list[Phase]:
    """Those that `measure_calls` may go through, in its order."""
    course = [REFERENCE, START, FIRST_CALL, EARLY_TIME, EARLY_MEMORY, CHECK]
    if config.timed and config.function_alone:
        course += [WARM_UP, FUNCTION_ALONE, ROUNDS]
    elif config.timed:
        course += [WARM_UP, ROUNDS]
    if config.profiled:
        course.append(PROFILE)
    course.append(SECOND_CHECK)
    if config.timed:
        course += [MEMORY, ROOFLINE]
    return course


def of_workloads(config: MeasureConfig) -> list[Phase]:
    """Those that `measure_workloads` may go through, in its order."""
    course = [REFERENCE, START, FIRST_CALL, CHECK, WARM_UP, SECOND_CHECK, START, FIRST_JOB]
    for _ in range(config.later_jobs):
        course += [START, LATER_JOB]
    return course
