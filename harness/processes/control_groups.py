"""Linux's limits on this process, as a container, Slurm or systemd sets them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_NO_LIMIT_BYTES = 1 << 62  # the first version of the hierarchy says so by a huge number
_UNLIMITED = (OSError, ValueError, KeyError)  # what reading raises if there is no such limit


def free_bytes() -> float:
    free = math.inf
    for folder in _groups("memory"):
        for limit, used in [("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")]:
            with suppress(*_UNLIMITED):
                if (limit_bytes := int((folder / limit).read_text())) < _NO_LIMIT_BYTES:
                    usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    free = min(free, limit_bytes - int(usage[used]))
    return free


def cpu_quota() -> float:
    """In cores."""
    cores = math.inf
    for folder in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(*_UNLIMITED):
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                cores = min(cores, quota / period if quota > 0 else math.inf)
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """This process's own and all above it, in both versions of the hierarchy."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                top = ROOT / controller if controllers else ROOT
                yield from (top / each for each in (own, *own.parents))
