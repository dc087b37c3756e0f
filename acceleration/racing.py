"""A race of two ways to compute the same thing, in the user's process."""

import math
import time
from collections.abc import Callable

BATCH_S = 0.002  # long enough to hide what starting a compiled loop costs
MAX_COUNT = 10**6
MIN_ROUNDS, MAX_ROUNDS = 3, 40
BUDGET_S = 1.5  # after which a close race ends too
CLEAR_RATIO = 2.0

Run = Callable[[int], object]  # makes so many calls, and waits for them


def race(own: Run, new: Run, clock: Callable[[], float] = time.perf_counter) -> tuple[float, float]:
    """The seconds a call of each: the least among short batches, which take turns."""

    def timed(run: Run, count: int) -> float:
        started = clock()
        run(count)
        return clock() - started

    runs = own, new
    for run in runs:
        run(1)  # it may compile
    deadline = clock() + BUDGET_S
    counts, best = [1, 1], [math.inf, math.inf]
    for at, run in enumerate(runs):
        while (seconds := timed(run, counts[at])) < BATCH_S and counts[at] < MAX_COUNT:
            counts[at] *= 4
        best[at] = seconds / counts[at]
    for rounds in range(2, MAX_ROUNDS + 1):
        for at in (rounds % 2, 1 - rounds % 2):
            best[at] = min(best[at], timed(runs[at], counts[at]) / counts[at])
        is_clear = max(best) > CLEAR_RATIO * min(best)
        if rounds >= MIN_ROUNDS and (clock() > deadline or (is_clear and rounds >= 3 * MIN_ROUNDS)):
            break
    return best[0], best[1]
