"""Calls outside `jit`, which reuse a trace for as long as all that the function read holds."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gradmark.acceleration.jax import context
from gradmark.acceleration.jax.calls import Call, Function, as_plain_array, fits_jax, is_host_number
from gradmark.acceleration.jax.engines import Flat
from gradmark.acceleration.jax.programs import Programs
from gradmark.acceleration.jax.reads import Reads, watched_trace
from gradmark.acceleration.jax.tracing import Result

MAX_SIGNATURES = 512  # the oldest is then dropped
MAX_TRACES = 8  # for leaves of the same types; what else it reads may change at every call
PROMPT_TRACES = 2  # after so many, a trace is worth a new kernel only if it is met again


@dataclass(frozen=True)
class _Entry:
    """One trace, and all that must hold for a call to be the same as its."""

    reads: Reads
    numbers: Mapping[int, bytes]  # of the leaves that are compiled in, by position
    positions: Sequence[int]  # of the leaves that are inputs
    function: Flat | None  # None if the original is to be used
    result: Result
    is_waiting: bool  # to be met again

    def holds_for(self, call: Call) -> bool:
        if not self.reads.hold_for(call):
            return False
        return all(_bytes_of(call.leaves[at]) == it for at, it in self.numbers.items())


class Eager:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        # For each signature, its traces. None stands for one that failed.
        self._entries: dict[Any, tuple[_Entry | None, ...]] = {}
        self._lock = threading.RLock()

    def call(self, f: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            call = Call.of(f, args, kwargs)
            entry = self._entry_for(call)
        except Exception:  # noqa: BLE001 - as for a tree that cannot be compared with another
            entry = None
        if entry is None or entry.function is None:
            return f(*args, **kwargs)
        inputs = [as_plain_array(call.leaves[at]) for at in entry.positions]
        return entry.result.filled(entry.function(*inputs))

    def _entry_for(self, call: Call) -> _Entry | None:
        signature = tuple(map(_signature_of, call.leaves)), context.settings()
        entries = self._entries.get(signature, ())
        met = next((it for it in entries if it and it.holds_for(call)), None)
        if met and not met.is_waiting:
            return met
        if not met and len(entries) >= MAX_TRACES:
            return None
        with self._lock:
            if self._entries.get(signature, ()) is not entries:  # another thread has traced it
                return self._entry_for(call)
            entry = None
            with suppress(Exception):  # the original may well work, or else raises for itself
                entry = self._new_entry(call, bool(met) or len(entries) < PROMPT_TRACES)
            others = [it for it in entries if it is None or it is not met]
            self._entries[signature] = *others, entry
            if len(self._entries) > MAX_SIGNATURES:
                del self._entries[next(iter(self._entries))]
            return entry

    def _new_entry(self, call: Call, may_compile: bool) -> _Entry | None:
        exact, reads = watched_trace(call, self._programs.wrt)
        if exact.enclosed:
            return None
        trace, function = self._programs.prepared(exact, may_compile)
        numbers = {
            at: _bytes_of(leaf)
            for at, leaf in enumerate(call.leaves)
            if is_host_number(leaf) and at not in trace.positions
        }
        is_waiting = function is None and not may_compile
        return _Entry(reads, numbers, trace.positions, function, trace.result, is_waiting)


def _signature_of(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return jax.typeof(leaf)
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype, fits_jax(leaf)
    return type(leaf)


def _bytes_of(number: Any) -> bytes:
    return np.asarray(number).tobytes()
