"""The most memory that is live during one call: its result included, its inputs not."""

import ctypes
import gc
import importlib
import math
import tempfile
import threading
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.step import prepared
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.worker.replies import PeakMemory

POLL_S = 0.001
AGREEMENT = 0.005
PLANTED_BYTES = 1 << 18


def peak(adapter: Adapter, call: Call, calls: int, folder: Path) -> PeakMemory:
    """`folder` takes the meter's own files."""
    if adapter.settings.device != "cpu":
        gc.collect()
        # Only once, as JAX needs room for every earlier peak.
        size = adapter.parts.device.peak_of(prepared(call))
        return PeakMemory() if size is None else PeakMemory(size, "device allocator")
    if _can_import("memray") and not _sees_the_allocator(adapter, folder):
        found = replace(_coarse_peak(call, calls), notes=[Diagnostic("coarse-memory")])
    else:
        found = peak_on_cpu(call, calls, folder)
    if found.size is None:
        return found
    return replace(found, size=found.size + adapter.parts.report.held_bytes())


def peak_on_cpu(call: Call, calls: int, folder: Path | None = None) -> PeakMemory:
    """Of at most so many calls: it stops once two agree."""
    if not _can_import("memray"):
        return _coarse_peak(call, calls)
    gc.collect()
    sizes = [_at_the_allocator(call, folder)]
    while len(sizes) < calls:
        sizes.append(_at_the_allocator(call, folder))
        if math.isclose(sizes[-1], sizes[-2], rel_tol=AGREEMENT):
            break
    # The least leaves out one-off allocations, such as those that refill Python's free lists.
    return PeakMemory(min(sizes), "memray")


def _can_import(name: str) -> bool:
    """A gate's interpreter may have nothing but NumPy."""
    try:
        importlib.import_module(name)
    except ImportError:
        return False
    return True


def _sees_the_allocator(adapter: Adapter, folder: Path) -> bool:
    """It misses one that is linked statically and keeps its pages, as PyTorch's on Arm."""
    planted = adapter.put(np.zeros(PLANTED_BYTES // 4, np.float32))
    adapter.wait(-planted)
    return _at_the_allocator(lambda: adapter.wait(-planted), folder) >= PLANTED_BYTES


def _coarse_peak(call: Call, calls: int) -> PeakMemory:
    if not _can_import("psutil"):
        return PeakMemory()
    # A heap that has grown once hides the calls that follow, so the most is taken.
    sizes = [_rise_in_resident_size(call) for _ in range(calls)]
    if calls > 1:  # Python's count is a floor: it sees NumPy's arrays, though no other framework's
        sizes.append(as_python_counts(call))
    return PeakMemory(max(sizes), "rss (coarse)")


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
