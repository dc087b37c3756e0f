"""What one thread, or the GPU, can do at best: flops a second, and bytes a second."""

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.types import Call
from gradmark.worker.meters import flop_rate, timing

SECONDS_PER_RATE = 0.12
SECONDS_PER_OVERHEAD = 0.01
# By device: the matrices' side, and the fewest bytes that a call's overhead does not hide.
SIDE = {"cpu": 384, "cuda": 8192}
MIN_BYTES = {"cpu": 128 << 10, "cuda": 32 << 20}
MAX_BYTES = 1 << 30  # beyond every cache


def rates(adapter: Adapter, working_bytes: float) -> dict[str, float]:
    device, dtype, xp = adapter.settings.device, np.dtype(adapter.settings.dtype), adapter.xp
    rng = np.random.default_rng(0)
    matrix = adapter.put(rng.random((SIDE[device],) * 2, dtype))
    flops = 2 * SIDE[device] ** 3 / _least(lambda: adapter.wait(matrix @ matrix), SECONDS_PER_RATE)
    if device == "cpu":  # the product is faster only on a CPU with matrix units
        flops = max(flops, flop_rate.flops_per_s(dtype.name, SECONDS_PER_RATE))

    def moving(count: int, seconds: float) -> list[float]:
        """The times to read two arrays, and to read one and write another."""
        one, other = (adapter.put(np.ones(count, dtype)) for _ in range(2))
        return [
            _least(lambda: adapter.wait(xp.dot(one, other)), seconds),
            _least(lambda: adapter.wait(xp.negative(one)), seconds),
        ]

    size = min(max(working_bytes, MIN_BYTES[device]), MAX_BYTES)
    wholes = moving(int(size / 2 / dtype.itemsize), SECONDS_PER_RATE)
    pairs = zip(wholes, moving(1, SECONDS_PER_OVERHEAD), strict=True)
    seconds = min(max(whole - overhead, whole / 4) for whole, overhead in pairs)
    return {"flops_per_s": flops, "bytes_per_s": size / seconds}


def _least(call: Call, seconds: float) -> float:
    call()
    return timing.warm_up(call, seconds)
