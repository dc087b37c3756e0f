"""The most memory that is live during one call: its result included, its inputs not."""

import ctypes
import gc
import math
import tempfile
import threading
import tracemalloc
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.step import prepared
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.worker.replies import PeakMemory

POLL_S = 0.001
PLANTED_BYTES = 1 << 18


def peak(adapter: Adapter, call: Call, calls: int, folder: Path) -> PeakMemory:
    """`folder` takes the meter's own files."""
    if adapter.settings.device != "cpu":
        gc.collect()
        # Only once, as JAX needs room for every earlier peak.
        size = adapter.parts.device.peak_of(prepared(call))
        return PeakMemory() if size is None else PeakMemory(size, "device allocator")
    with suppress(ImportError):
        if not _sees_the_allocator(adapter, folder):
            note = Diagnostic("coarse-memory")
            return replace(_coarse_peak(call, calls), notes=[note])
    return peak_on_cpu(call, calls, folder)


def peak_on_cpu(call: Call, calls: int, folder: Path | None = None) -> PeakMemory:
    with suppress(ImportError):
        # The least leaves out one-off allocations, such as those that refill Python's free lists.
        gc.collect()
        sizes = [_at_the_allocator(call, folder)]
        while len(sizes) < calls and not (sizes[1:] and math.isclose(*sizes[-2:], rel_tol=0.005)):
            sizes.append(_at_the_allocator(call, folder))
        return PeakMemory(min(sizes), "memray")
    return _coarse_peak(call, calls)


def _sees_the_allocator(adapter: Adapter, folder: Path) -> bool:
    """It misses one that is linked statically and keeps its pages, as PyTorch's on Arm."""
    planted = adapter.put(np.zeros(PLANTED_BYTES // 4, np.float32))
    adapter.wait(-planted)
    return _at_the_allocator(lambda: adapter.wait(-planted), folder) >= PLANTED_BYTES


def _coarse_peak(call: Call, calls: int) -> PeakMemory:
    with suppress(ImportError):
        # A heap that has grown once hides the calls that follow, so the most is taken, and
        # Python's own count is a floor: it sees NumPy's arrays, though no other framework's.
        rises = [_rise_in_resident_size(call) for _ in range(calls)]
        return PeakMemory(max(*rises, as_python_counts(call) if calls > 1 else 0), "rss (coarse)")
    return PeakMemory()


def _at_the_allocator(call: Call, folder: Path | None) -> int:
    import memray

    call = prepared(call)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        capture = Path(scratch) / "capture"
        summed_up = memray.FileFormat.AGGREGATED_ALLOCATIONS
        with memray.Tracker(capture, file_format=summed_up, trace_python_allocators=True):
            call()
        with closing(memray.FileReader(capture)) as reader:
            return int(reader.metadata.peak_memory)


def as_python_counts(call: Call) -> int:
    call = prepared(call)
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _rise_in_resident_size(call: Call) -> int:
    import psutil

    process, done, call = psutil.Process(), threading.Event(), prepared(call)
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's hands spare pages back
        trim(0)
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(POLL_S):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
        sizes.append(process.memory_info().rss)
        del result
    finally:
        done.set()
        watcher.join()
    return max(sizes) - sizes[0]
