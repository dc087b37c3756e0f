"""What one thread, or the GPU, can do at best: flops a second, and bytes a second."""

import time

import numpy as np

from gradmark.backends.adapter import Adapter, Call
from gradmark.worker import timing

SECONDS_A_PROBE = 0.12
# By device: the matrices' side, and the fewest bytes that a call's overhead does not hide.
SIDE = {"cpu": 384, "cuda": 8192}
LEAST_BYTES = {"cpu": 128 << 10, "cuda": 32 << 20}
MAX_BYTES = 1 << 30  # beyond every cache


def rates(adapter: Adapter, working_bytes: float) -> dict[str, float]:
    device, dtype, xp = adapter.settings.device, np.dtype(adapter.settings.dtype), adapter.xp
    rng = np.random.default_rng(0)
    matrix = adapter.put(rng.random((SIDE[device],) * 2, dtype))
    flops = 2 * SIDE[device] ** 3 / _least(lambda: adapter.wait(matrix @ matrix))

    def moving(count: int) -> list[float]:
        """The times to read two arrays, and to read one and write another."""
        one, other = (adapter.put(np.ones(count, dtype)) for _ in range(2))
        return [
            _least(lambda: adapter.wait(xp.dot(one, other))),
            _least(lambda: adapter.wait(xp.negative(one))),
        ]

    size = min(max(working_bytes, LEAST_BYTES[device]), MAX_BYTES)
    pairs = zip(moving(int(size / 2 / dtype.itemsize)), moving(1), strict=True)
    seconds = min(max(whole - overhead, whole / 4) for whole, overhead in pairs)
    return {"flops_per_s": flops, "bytes_per_s": size / seconds}


def _least(call: Call) -> float:
    call()
    least = timing.seconds_a_call(call)
    deadline = time.monotonic() + SECONDS_A_PROBE
    while time.monotonic() < deadline:
        least = min(least, timing.sample(call, least).seconds)
    return least
