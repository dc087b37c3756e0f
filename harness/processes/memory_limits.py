"""How much memory this machine, or the container that we are in, has left."""

from pathlib import Path

import psutil

_CGROUPS = [
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
]
MAX_RESERVE_BYTES = 1 << 30


def free_bytes() -> int:
    free = psutil.virtual_memory().available
    for folder, limit, used in _CGROUPS:
        try:
            allowed = int(Path(folder, limit).read_text())
            usage = dict(map(str.split, Path(folder, "memory.stat").read_text().splitlines()))
            free = min(free, allowed - int(usage[used]))
        except (OSError, ValueError, KeyError):  # no such group, or no limit
            continue
    return int(free)


def default_limit() -> int:
    """What one cell may use unless `--max-memory` says otherwise."""
    return free_bytes() // 2


def reserve() -> int:
    """What is kept for everything else: with less than this free, the running cell is stopped."""
    return min(MAX_RESERVE_BYTES, free_bytes() // 10)
