"""Runs a function once or twice, and gives a snapshot of what it read or a refusal."""

import cProfile
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

from gradmark.acceleration.state import kinds
from gradmark.acceleration.state.journal import WHOLE, Journal, entry
from gradmark.acceleration.state.kinds import Kind, kind_of
from gradmark.acceleration.state.nodes import Graph, Place
from gradmark.acceleration.state.recording import Recording
from gradmark.acceleration.state.refusals import refusal
from gradmark.acceleration.state.snapshot import Snapshot
from gradmark.acceleration.state.walking import walk
from gradmark.compiler.errors import UnsupportedError


class _UnsettledError(UnsupportedError):
    """Another run may show that the function only filled a cache."""


def snapshot_of(
    f: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    run: Callable[[], object] | None = None,
) -> Snapshot:
    """What `f` reads when `run` calls it, which by default is with these arguments.

    `args` and `kwargs` need only hold what is to be watched. If `f` has an effect or hidden state,
    this undoes what it can and raises UnsupportedError. A cache that `f` fills stays filled.
    """
    run = run or partial(f, *args, **(kwargs or {}))
    looks = [watch(f, args, kwargs)]
    try:
        try:
            return looks[0].snapshot_after(run)
        except _UnsettledError:
            looks.append(watch(f, args, kwargs, holders=looks[0].holders()))
        return looks[1].snapshot_after(run)
    except Exception:
        for look in reversed(looks):
            look.undo()
        raise


def is_watching() -> bool:
    """If so, an accelerated function must run its original, for the watch to see what it reads."""
    return isinstance(getattr(sys.getprofile(), "__self__", None), Recording)


class watch:
    """Within it, this thread's calls are recorded. A print or the like raises UnsupportedError."""

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        holders: Sequence[Any] = (),
    ) -> None:
        self._call = f, args, kwargs or {}
        self._journal = Journal()
        self._recording = Recording(self._journal)
        self._previous: Any = None
        self._holders = holders

    def __enter__(self) -> Self:
        f, args, kwargs = self._call
        for holder in (*self._holders, *_global_generators()):
            self._journal.keep(holder)
        for root in (f, *args, *kwargs.values()):
            self._journal.keep_reachable([root])
        self._previous = sys.getprofile()
        if self._previous is not None and not _can_be_resumed(self._previous):
            raise UnsupportedError("a profiler is running, so what the function reads is not seen")
        self._recording.caller = sys._getframe(1)
        sys.setprofile(self._recording.hook)
        return self

    def __exit__(self, *_: object) -> None:
        recording = self._recording
        is_complete = sys.getprofile() == recording.hook and recording.has_events
        sys.setprofile(None)
        recording.caller = None
        if isinstance(self._previous, cProfile.Profile):
            self._previous.enable()
        else:
            sys.setprofile(self._previous)
        if not is_complete and not recording.refusal:  # as at a debugger's prompt
            recording.refusal = UnsupportedError("what the function reads could not be recorded")

    def snapshot_after(self, run: Callable[[], object]) -> Snapshot:
        self._recording.ignored = getattr(run, "__code__", None)
        try:
            with self:
                run()
        except Exception:
            if not self._recording.refusal:  # which the function may have wrapped
                raise
        return self.snapshot()

    def snapshot(self) -> Snapshot:
        """Raises UnsupportedError if the run had an effect, or read what cannot be watched."""
        recording, graph = self._recording, self._graph
        if recording.refusal:
            raise recording.refusal
        changes = self._changes()
        for place in changes:
            if kind_of(place.holder) is Kind.GENERATOR:
                raise refusal("draws random numbers", place.path.line)
            if self._has_overwritten_a_setting(place):
                raise self._change(place)
        self.require_no_stored_tracer()
        if graph.refusal:
            raise graph.refusal
        if changes:
            raise _unsettled(self._change(changes[0]))
        if recording.doubt:
            raise _unsettled(recording.doubt)
        for place in graph.places.values():
            # To store the same argument as in the last call changes nothing yet.
            if self._stores.get(place.key) and id(_value_at(place)) in recording.given_arrays:
                raise self._change(place)
            if not (self._journal.has(place.holder) or place.path.is_library_state):
                raise _unsettled(self._change(place))
        return graph.snapshot()

    def require_no_stored_tracer(self) -> None:
        """Raises UnsupportedError if the run has stored something that JAX was tracing."""
        for place in self._changes():
            if any(map(kinds.is_tracer, self._journal.arrivals(place.holder, place.key))):
                raise self._change(place)

    def undo(self) -> None:
        """Takes back the run's changes to attributes, variables, containers and generators."""
        for place in self._changes():
            if self._journal.has_changed(place.holder, place.key):  # places may overlap
                self._journal.restore(place.holder, place.key)

    def holders(self) -> list[Any]:
        return [place.holder for place in self._graph.places.values()]

    @cached_property
    def _graph(self) -> Graph:
        return walk(self._recording, *self._call)

    @cached_property
    def _stores(self) -> dict[Any, Any]:
        """The user's line that assigns to each name."""
        readings = [ran.reading for ran in self._recording.ran.values()]
        return {name: line for each in readings for name, line in each.stores.items() if line}

    def _changes(self) -> list[Place]:
        journal = self._journal
        kept = [place for place in self._graph.places.values() if journal.has(place.holder)]
        return [place for place in kept if journal.has_changed(place.holder, place.key)]

    def _has_overwritten_a_setting(self, place: Place) -> bool:
        """Such as a counter or a mode. A cache fills a place that was empty, or held an array."""
        earlier = self._journal.earlier(place.holder, place.key)
        is_setting = earlier is not None and kind_of(earlier) is Kind.VALUE
        return is_setting and not place.path.is_library_state

    def _change(self, place: Place) -> UnsupportedError:
        name = place.path.label.rpartition(".")[2]
        return refusal(f"changes {place.path.label}", self._stores.get(name) or place.path.line)


def _unsettled(error: UnsupportedError) -> _UnsettledError:
    unsettled = _UnsettledError(*error.args)
    unsettled.frames = error.frames
    return unsettled


def _value_at(place: Place) -> Any:
    return place.holder if place.key is WHOLE else entry(place.holder, place.key)


def _can_be_resumed(profiler: Any) -> bool:
    return callable(profiler) or isinstance(profiler, cProfile.Profile)


def _global_generators() -> list[Any]:
    draws = [random.random]
    if numpy_random := sys.modules.get("numpy.random"):
        draws.append(numpy_random.random_sample)
    return [getattr(draw, "__self__", None) for draw in draws]
