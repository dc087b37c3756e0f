"""The most memory that is live during one call: its result included, its inputs not."""

import ctypes
import gc
import tempfile
import threading
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

from gradmark.backends.adapter import Adapter, Call
from gradmark.worker.replies import PeakMemory

POLL_S = 0.001


def peak(adapter: Adapter, call: Call, calls: int, folder: Path) -> PeakMemory:
    """`folder` takes the meter's own files."""
    if adapter.settings.device == "cpu":
        return peak_on_cpu(call, calls, folder)
    gc.collect()
    sizes = [size for _ in range(calls) if (size := adapter.device_peak(call)) is not None]
    return PeakMemory(min(sizes), "device allocator") if sizes else PeakMemory()


def peak_on_cpu(call: Call, calls: int, folder: Path | None = None) -> PeakMemory:
    with suppress(ImportError):
        # The least leaves out one-off allocations, such as a new arena of Python's.
        sizes: list[int] = []
        while len(sizes) < calls and len(set(sizes)) == len(sizes):  # until two agree
            sizes.append(_at_the_allocator(call, folder))
        return PeakMemory(min(sizes), "memray")
    with suppress(ImportError):
        # A heap that has grown once hides the calls that follow, so the most is taken, and
        # Python's own count is a floor: it sees NumPy's arrays, though no other framework's.
        rises = [_rise_in_resident_size(call) for _ in range(calls)]
        return PeakMemory(max(*rises, _as_python_counts(call) if calls > 1 else 0), "rss (coarse)")
    return PeakMemory()


def _at_the_allocator(call: Call, folder: Path | None) -> int:
    import memray

    gc.collect()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        capture = Path(scratch) / "capture"
        with memray.Tracker(capture, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS):
            call()
        with closing(memray.FileReader(capture)) as reader:
            return int(reader.metadata.peak_memory)


def _as_python_counts(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _rise_in_resident_size(call: Call) -> int:
    import psutil

    process, done = psutil.Process(), threading.Event()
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
