"""A race of two ways to compute the same thing, in the user's process."""

import statistics
import time
from collections.abc import Callable

BATCH_S = 0.002  # long enough to hide what starting a compiled loop costs
MAX_BATCH_S = 0.02
MAX_COUNT = 10**6
MIN_ROUNDS, USUAL_ROUNDS, MAX_ROUNDS = 3, 9, 40
BUDGET_S = 1.5
CLEAR_RATIO = 2.0  # a closer race goes on beyond the usual rounds
STARVED_RATIO = 2.0  # of wall time to CPU time

Run = Callable[[int], object]  # makes so many calls, and waits for them
Clocks = Callable[[], tuple[float, float]]  # wall time, and the process's CPU time


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def race(own: Run, new: Run, clocks: Clocks = _clocks) -> tuple[float, float]:
    """The seconds a call of each, from short batches that take turns."""
    own(1)  # either may compile
    new(1)
    deadline = clocks()[0] + BUDGET_S
    first, second = _Contender(own, clocks), _Contender(new, clocks)
    for rounds in range(2, MAX_ROUNDS + 1):
        for each in (first, second) if rounds % 2 else (second, first):
            each.time_a_batch()
        least, most = sorted([first.seconds, second.seconds])
        if rounds >= MIN_ROUNDS and clocks()[0] > deadline:
            break
        if rounds >= USUAL_ROUNDS and most > CLEAR_RATIO * least:
            break
    return first.seconds, second.seconds


class _Contender:
    def __init__(self, run: Run, clocks: Clocks) -> None:
        self._run, self._clocks, self._count = run, clocks, 1
        while not _is_long_enough(*(batch := self._timed())) and self._count < MAX_COUNT:
            self._count *= 4
        self._batches = [batch]

    def time_a_batch(self) -> None:
        self._batches.append(self._timed())

    @property
    def seconds(self) -> float:
        """Of an undisturbed call.

        On a busy machine, code that hands work from thread to thread mostly waits for a core, and
        may seem a hundred times as slow as it is. Its CPU time is then the better figure.
        """
        wall_s = min(wall for wall, _ in self._batches)
        cpu_s = statistics.median_low(cpu for _, cpu in self._batches)
        is_starved = 0 < STARVED_RATIO * cpu_s < wall_s  # a coarse clock reads zero
        return (cpu_s if is_starved else wall_s) / self._count

    def _timed(self) -> tuple[float, float]:
        wall, cpu = self._clocks()
        self._run(self._count)
        later_wall, later_cpu = self._clocks()
        return later_wall - wall, later_cpu - cpu


def _is_long_enough(wall_s: float, cpu_s: float) -> bool:
    return min(wall_s, cpu_s) >= BATCH_S or wall_s >= MAX_BATCH_S
