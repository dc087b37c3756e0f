"""How much of a long step was spent waiting for a core that another program was using."""

import os
import time
from contextlib import suppress
from pathlib import Path


class PreemptionClock:
    """It starts when it is made. Only Linux tells, and elsewhere it reads 0."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self._waits, self._others_s = _waits(), _others_cpu_s()

    def share(self) -> float:
        """Our threads also wait for each other, and others also run while we sleep: the lesser."""
        waited_s = sum(now - self._waits.get(thread, 0.0) for thread, now in _waits().items())
        lost_s = min(waited_s, _others_cpu_s() - self._others_s)
        return min(max(0.0, lost_s) / (time.perf_counter() - self._started), 1.0)


def _waits() -> dict[str, float]:
    """By thread, the seconds for which it has been ready to run, and had no core."""
    found = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # it has just ended
            found[file.parent.name] = int(file.read_text().split()[1]) / 1e9
    return found


def _others_cpu_s() -> float:
    """On our one core, since an arbitrary start. With several cores, a wait may cost nothing."""
    if not hasattr(os, "sched_getaffinity") or len(cores := os.sched_getaffinity(0)) > 1:
        return 0.0
    for line in Path("/proc/stat").read_text().splitlines():
        name, *ticks = line.split()
        if name == f"cpu{min(cores)}":
            busy_s = sum(map(int, ticks[:3])) / os.sysconf("SC_CLK_TCK")  # user, nice and system
            return busy_s - time.process_time() - sum(os.times()[2:4])  # less our children's
    return 0.0
