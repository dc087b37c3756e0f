"""The clock of workers that run in the test's process. Their `time.sleep` moves it on at once."""

import time
from contextlib import contextmanager

import pytest

import gradmark.clock
from gradmark.worker.meters import timing

IDLE_CALL_S = 0.0005
_TICK_S = 1e-9  # so that no interval is empty
_seconds_per_call = timing.seconds_per_call


class Clock:
    """It follows the real time, and skips whatever is slept."""

    cpu_share = 1.0  # of the time that passes, what the CPU's clock counts

    def __init__(self):
        self._skipped_s = 0.0

    def now(self):
        return time.perf_counter() + self._skipped_s

    def cpu_seconds(self):
        return self.cpu_share * self.now()

    def advance(self, seconds):
        self._skipped_s += seconds


class StoppedClock(Clock):
    """Only sleeping takes time, but that a timed call which does not sleep takes IDLE_CALL_S."""

    def now(self):
        self.advance(_TICK_S)
        return self._skipped_s

    def seconds_per_call(self, call, loops=1):
        """In the place of the meter's, which would repeat a call of no length without end."""
        if (seconds := _seconds_per_call(call, loops)) > 1000 * _TICK_S:
            return seconds
        self.advance(loops * IDLE_CALL_S)
        return IDLE_CALL_S


@contextmanager
def installed_clock(clock):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradmark.clock, "now", clock.now)
        patch.setattr(gradmark.clock, "cpu_seconds", clock.cpu_seconds)
        if isinstance(clock, StoppedClock):
            patch.setattr(timing, "seconds_per_call", clock.seconds_per_call)
        yield clock
