"""How much of a long call was spent waiting for a core that another program was using."""

import os
from contextlib import suppress
from pathlib import Path

from gradmark import clock

PROC = Path("/proc")


class PreemptionClock:
    """It starts when it is made. Only Linux tells, and elsewhere it reads 0."""

    def __init__(self) -> None:
        self._started = clock.now()
        self._waits, self._others_s = _waits(), _others_cpu_s()

    def share(self) -> float:
        """Our threads also wait for each other, and others also run while we sleep: the lesser."""
        waited_s = sum(now - self._waits.get(thread, 0.0) for thread, now in _waits().items())
        lost_s = min(waited_s, _others_cpu_s() - self._others_s)
        return min(max(0.0, lost_s) / (clock.now() - self._started), 1.0)


def _waits() -> dict[str, float]:
    """By thread, the seconds for which it has been ready to run, and had no core."""
    found = {}
    for file in (PROC / "self/task").glob("*/schedstat"):
        with suppress(OSError):  # it has just ended
            found[file.parent.name] = int(file.read_text().split()[1]) / 1e9
    return found


def _others_cpu_s() -> float:
    """On our one core, since an arbitrary start. With several cores, a wait may cost nothing."""
    if not hasattr(os, "sched_getaffinity") or len(cores := os.sched_getaffinity(0)) > 1:
        return 0.0
    for line in (PROC / "stat").read_text().splitlines():
        name, *ticks = line.split()
        if name == f"cpu{min(cores)}":
            busy_s = sum(map(int, ticks[:3])) / os.sysconf("SC_CLK_TCK")  # user, nice and system
            times = os.times()
            return busy_s - clock.cpu_seconds() - times.children_user - times.children_system
    return 0.0
