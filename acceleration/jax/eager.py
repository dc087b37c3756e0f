"""Calls outside `jit`, which reuse a trace for as long as all that the function read holds."""

import inspect
import operator
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gradmark.acceleration.jax import context
from gradmark.acceleration.jax.calls import Call, Function, Wrt, as_plain_array, is_host_number
from gradmark.acceleration.jax.engines import Flat
from gradmark.acceleration.jax.programs import Programs
from gradmark.acceleration.jax.tracing import Result, Trace, traced
from gradmark.acceleration.state.snapshot import Snapshot
from gradmark.acceleration.state.watching import snapshot_of

MAX_SIGNATURES = 512  # the oldest is then dropped
MAX_TRACES = 8  # of one signature; what it reads may change at every call


@dataclass(frozen=True)
class _Entry:
    """One trace, and all that must hold for a call to be the same as its."""

    snapshot: Snapshot
    enclosed: Sequence[Any]  # the arrays that the function read, which are compiled in
    numbers: Mapping[int, bytes]  # of the leaves that are compiled in, by position
    positions: Sequence[int]  # of the leaves that are inputs
    function: Flat | None  # None if the original is to be used
    result: Result

    def holds(self, call: Call, watched: Sequence[Any]) -> bool:
        arrays = self.snapshot.read(watched)
        if arrays is None or not all(map(operator.is_, arrays, self.enclosed)):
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
        signature = call.structure, tuple(map(_signature_of, call.leaves)), context.settings()
        entries, watched = self._entries.get(signature, ()), _watched(call)
        for entry in entries:
            if entry and entry.holds(call, watched):
                return entry
        if len(entries) >= MAX_TRACES:
            return None
        with self._lock:
            if self._entries.get(signature, ()) is not entries:  # another thread has traced it
                return self._entry_for(call)
            entry = None
            with suppress(Exception):  # the original may well work, or else raises for itself
                entry = self._new_entry(call)
            self._entries[signature] = *entries, entry
            if len(self._entries) > MAX_SIGNATURES:
                del self._entries[next(iter(self._entries))]
            return entry

    def _new_entry(self, call: Call) -> _Entry | None:
        exact, snapshot = watched_trace(call, self._programs.wrt)
        enclosed = snapshot.read(_watched(call))
        if enclosed is None or exact.enclosed:
            return None
        trace, function = self._programs.prepared(exact)
        numbers = {
            at: _bytes_of(leaf)
            for at, leaf in enumerate(call.leaves)
            if is_host_number(leaf) and at not in trace.positions
        }
        return _Entry(snapshot, enclosed, numbers, trace.positions, function, trace.result)


def watched_trace(call: Call, wrt: Wrt) -> tuple[Trace, Snapshot]:
    """It raises UnsupportedError if the function has an effect in Python, or hidden state."""
    traces, leaves = list[Trace](), call.described(wrt)
    watched, code = _watched(call), call.f
    if watched[0] is not None:  # the model, which is watched as an argument
        code = call.f.__func__ if inspect.ismethod(call.f) else type(call.f).__call__
    snapshot = snapshot_of(code, watched, run=lambda: traces.append(traced(call, leaves)))
    return traces[-1], snapshot


def _watched(call: Call) -> Sequence[Any]:
    """The arguments without their numbers."""
    leaves = [None if isinstance(it, jax.Array) or is_host_number(it) else it for it in call.leaves]
    model, args, kwargs = call.structure.unflatten(leaves)
    return model, *args, *kwargs.values()


def _signature_of(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return jax.typeof(leaf)
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype
    return type(leaf)


def _bytes_of(number: Any) -> bytes:
    return np.asarray(number).tobytes()
