"""Choosing idle cores to time on, which no other run on this machine will choose too."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from gradmark.processes import control_groups

LOCKS = Path("/tmp")  # not $TMPDIR, which two runs need not share
DEVICES = Path("/sys/devices")
LOAD_SAMPLE_S = 0.05
LOAD_STEP_PERCENT = 25  # so short a sample tells no finer difference


def can_pin() -> bool:
    return hasattr(os, "sched_setaffinity")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if can_pin() else list(range(os.cpu_count() or 1))


def core_allowance() -> int:
    """How many cores can be kept busy. A control group may allow fewer than it shows."""
    return max(1, int(min(len(usable_cores()), control_groups.cpu_quota())))


def efficiency_cores() -> set[int]:
    """Of a hybrid CPU. Intel's are listed, and Arm's state a lower capacity."""
    found, capacities = set[int](), dict[int, int]()
    with contextlib.suppress(OSError, ValueError):
        for span in (DEVICES / "cpu_atom/cpus").read_text().split(","):
            first, _, last = span.partition("-")
            found.update(range(int(first), int(last or first) + 1))
    with contextlib.suppress(OSError, ValueError):
        for file in DEVICES.glob("system/cpu/cpu[0-9]*/cpu_capacity"):
            capacities[int(file.parent.name[3:])] = int(file.read_text())
    least_fast = 0.8 * max(capacities.values(), default=0)
    return found | {core for core, capacity in capacities.items() if capacity < least_fast}


class Cores:
    """`claimed` are ours until `close`. None are if pinning is impossible, or too few are free."""

    def __init__(self, count: int) -> None:
        self._locks: dict[int, BaseFileLock] = {}
        self.crowded = False
        if count and can_pin():
            self._claim(min(count, len(usable_cores())))

    @property
    def claimed(self) -> list[int]:
        return list(self._locks)

    def _claim(self, count: int) -> None:
        load = dict(enumerate(psutil.cpu_percent(LOAD_SAMPLE_S, percpu=True)))
        slow = efficiency_cores()

        def best_first(core: int) -> tuple[bool, float, int]:
            """Core 0 takes most interrupts, so it comes last among equals."""
            return core in slow, load.get(core, 0) // LOAD_STEP_PERCENT, -core

        for core in sorted(usable_cores(), key=best_first):
            if len(self._locks) < count and (lock := _try_lock(core)):
                self._locks[core] = lock
        if len(self._locks) < count:
            self.crowded = True
            self.close()

    def untaken(self) -> list[int]:
        """Ours, and those that no other run is timing on: where work off the clock may go."""
        free = self.claimed
        for core in usable_cores():
            if core not in free and (lock := _try_lock(core)):
                lock.release()
                free.append(core)
        return free or usable_cores()

    def close(self) -> None:
        while self._locks:
            self._locks.popitem()[1].release()


def pin(pid: int, cores: Sequence[int]) -> None:
    """Every thread that the process has; later ones inherit it."""
    if cores and can_pin():
        with contextlib.suppress(psutil.Error):
            for thread in psutil.Process(pid).threads():
                with contextlib.suppress(OSError):  # it has just ended
                    os.sched_setaffinity(thread.id, cores)


def machine_lock(name: str) -> BaseFileLock:
    """One that every user's runs on this machine share."""
    return FileLock(LOCKS / f"gradmark.{name}.lock", mode=0o666, thread_local=False)


def _try_lock(core: int) -> BaseFileLock | None:
    lock = machine_lock(f"core-{core}")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError:  # there is nowhere to agree with other runs, so the core counts as free
        pass
    return lock
