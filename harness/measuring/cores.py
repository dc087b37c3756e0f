"""Choosing idle cores to time on, which no other run on this machine will choose too."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

# Not $TMPDIR, which two runs need not share.
LOCKS = Path("/tmp")
GLANCE_S = 0.05


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class Cores:
    """`claimed` are ours until `close`. None are if pinning is impossible, or all are taken."""

    def __init__(self, count: int) -> None:
        self._locks: dict[int, int] = {}
        self.crowded = False
        if hasattr(os, "sched_setaffinity"):
            self._claim(min(count, len(usable_cores())))

    @property
    def claimed(self) -> list[int]:
        return list(self._locks)

    def _claim(self, count: int) -> None:
        load = dict(enumerate(psutil.cpu_percent(GLANCE_S, percpu=True)))
        # Core 0 takes most interrupts, so it comes last among equals.
        for core in sorted(usable_cores(), key=lambda core: (load.get(core, 0) // 25, -core)):
            if len(self._locks) < count and (lock := _lock(core)) is not None:
                self._locks[core] = lock
        if len(self._locks) < count:
            self.crowded = True
            self.close()

    def untaken(self) -> list[int]:
        """Ours, and those that no other run is timing on: where work off the clock may go."""
        free = self.claimed
        for core in usable_cores():
            if core not in free and (lock := _lock(core)) is not None:
                os.close(lock)
                free.append(core)
        return free or usable_cores()

    def close(self) -> None:
        while self._locks:
            os.close(self._locks.popitem()[1])


def pin(pid: int, cores: list[int]) -> None:
    """Every thread that the process has; later ones inherit it."""
    if cores and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(psutil.Error):
            for thread in psutil.Process(pid).threads():
                with contextlib.suppress(OSError):  # it has just ended
                    os.sched_setaffinity(thread.id, cores)


@contextlib.contextmanager
def sole_use(name: str) -> Iterator[None]:
    """Waits until no other process or thread of this machine is inside it with that name."""
    lock = _lock_file(name)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def _lock(core: int) -> int | None:
    lock = _lock_file(f"core-{core}")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        return None
    return lock


def _lock_file(name: str) -> int:
    path = LOCKS / f"gradmark-{name}.lock"
    try:
        # Another user's file can be locked, but not opened with O_CREAT.
        return os.open(
            path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o444
        )
    except OSError:  # nowhere to agree with other runs, so a file that only we know
        with tempfile.TemporaryFile() as private:
            return os.dup(private.fileno())
