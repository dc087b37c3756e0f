"""How much memory this machine, or the container that we are in, has left."""

import psutil

from gradmark.processes import control_groups

MAX_RESERVE_BYTES = 1 << 30


def free_bytes() -> int:
    return int(min(psutil.virtual_memory().available, control_groups.free_bytes()))


def default_limit() -> int:
    """What one cell may use unless the user sets a limit."""
    return free_bytes() // 2


def reserve() -> int:
    """What is kept for everything else: with less than this free, the running cell is stopped."""
    return min(MAX_RESERVE_BYTES, free_bytes() // 10)
