"""The most memory that is live during one call: its result included, its inputs not."""

import ctypes
import gc
import tempfile
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path

from gradmark.backends.adapter import Adapter, Call

CALLS = 3  # the least of these leaves out one-off allocations, such as a new arena of Python's
POLL_S = 0.001


def peak_bytes(
    call: Call, folder: str | None = None, calls: int = CALLS
) -> tuple[int | None, str | None]:
    """The bytes, and how they were measured; neither if this interpreter has no means."""
    try:
        return min(_at_the_allocator(call, folder) for _ in range(calls)), "memray"
    except ImportError:
        pass
    try:
        # A heap that has grown once hides the calls that follow, so the most is taken, and
        # Python's own count is a floor: it sees NumPy's arrays, though no other framework's.
        rises = [_rise_in_resident_size(call) for _ in range(calls)]
        return max(*rises, _as_python_counts(call) if calls > 1 else 0), "rss (coarse)"
    except ImportError:
        return None, None


def on_device(adapter: Adapter, call: Call, calls: int) -> tuple[int | None, str | None]:
    gc.collect()
    peaks = [peak for _ in range(calls) if (peak := adapter.device_peak(call)) is not None]
    return (min(peaks), "device allocator") if peaks else (None, None)


def _at_the_allocator(call: Call, folder: str | None) -> int:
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
