"""How long a call takes."""

import builtins
import resource
import secrets
import sys
from collections.abc import Callable
from itertools import repeat
from typing import Any, Self

from gradmark import clock
from gradmark.backends.operators.step import StatefulCall
from gradmark.backends.types import Call
from gradmark.worker.replies import Sample

BATCH_S = 0.0004  # long against the clock's own cost, short against a neighbour's bursts
LONG_CALL_S = 0.020  # refilling the caches is nothing to a call so long
WARM_UP_S = 0.050
RESOLUTION_S = 1e-9


def seconds_per_call(call: Call, loops: int = 1) -> float:
    if isinstance(call, StatefulCall):
        if call.shares_state:
            return sum(seconds_per_call(call.prepare()) for _ in range(loops)) / loops
        ready = iter([call.prepare() for _ in range(loops)])
        return seconds_per_call(lambda: next(ready)(), loops)
    calls = repeat(None, loops)
    started = clock.now()
    for _ in calls:
        call()
    return max(clock.now() - started, RESOLUTION_S) / loops


def warm_up(call: Call, for_s: float = WARM_UP_S) -> float:
    """Returns about how long a call takes."""
    deadline, quickest = clock.now() + for_s, seconds_per_call(call)
    while clock.now() < deadline:
        quickest = min(quickest, seconds_per_call(call, _loops(quickest)))
    return quickest


def sample(call: Call, call_s: float, turn_s: float) -> Sample:
    """Time a turn of a call that takes about `call_s`."""
    loops = _loops(call_s)
    count = max(1, round(turn_s / (call_s * loops)))
    if call_s < LONG_CALL_S:
        seconds_per_call(call, loops)  # other workers have had the caches since
        count += secrets.randbits(1)  # or every nth call, if slow, could always be the untimed one
    faults, cpu, started = _page_faults(), clock.cpu_seconds(), clock.now()
    batches = [seconds_per_call(call, loops) for _ in range(count)]
    cpu, faults = clock.cpu_seconds() - cpu, _page_faults() - faults
    calls, mean = count * loops, sum(batches) / count
    # Putting a state back is not timed, but the CPU's clock counts it.
    wall_s = clock.now() - started if isinstance(call, StatefulCall) else mean * calls
    return Sample(min(batches), mean, cpu / wall_s, faults / calls)


class ImportClock:
    """What a framework spends on importing more of itself, which is start-up and not compiling."""

    def __init__(self, compilations: Callable[[], int]) -> None:
        self.seconds = 0.0
        self._compilations, self._real = compilations, builtins.__import__
        self._inside = False

    def __enter__(self) -> Self:
        builtins.__import__ = self._import
        return self

    def __exit__(self, *_: object) -> None:
        builtins.__import__ = self._real

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        if self._inside:
            return self._real(*args, **kwargs)
        modules, compiled, started = len(sys.modules), self._compilations(), clock.now()
        self._inside = True
        try:
            return self._real(*args, **kwargs)
        finally:
            self._inside = False
            if len(sys.modules) > modules and self._compilations() == compiled:
                self.seconds += clock.now() - started


def _loops(seconds: float) -> int:
    return max(1, round(BATCH_S / seconds))


def _page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt
