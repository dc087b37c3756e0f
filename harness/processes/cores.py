"""Choosing idle cores to time on, which no other run on this machine will choose too."""

import contextlib
import os
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

LOCKS = Path("/tmp")  # not $TMPDIR, which two runs need not share
LOAD_SAMPLE_S = 0.05


def can_pin() -> bool:
    return hasattr(os, "sched_setaffinity")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if can_pin() else list(range(os.cpu_count() or 1))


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
        # Core 0 takes most interrupts, so it comes last among equals.
        for core in sorted(usable_cores(), key=lambda core: (load.get(core, 0) // 25, -core)):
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


def pin(pid: int, cores: list[int]) -> None:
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
