"""A job's clock: its calls and the stretches between them, and what was compiled in each."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Self

from gradmark import clock
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.results.record.details import Compilation
from gradmark.worker.replies import JobTiming

MAX_TIMELINE_POINTS = 500
MAX_VALUE_LENGTH = 30


@dataclass(frozen=True)
class ArgumentSpec:
    """What a compiler may specialise on: an array's shape and dtype, or a static value."""

    text: str
    key: Hashable
    dtype: str | None = None

    @classmethod
    def of(cls, leaf: Any) -> Self:
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape"):
            shape, dtype = tuple(leaf.shape), str(leaf.dtype)
            return cls(str(shape), (shape, dtype), dtype)
        plain = leaf is None or isinstance(leaf, str | int | float | complex)
        return cls(repr(leaf)[:MAX_VALUE_LENGTH], repr(leaf) if plain else id(leaf))

    @property
    def is_array(self) -> bool:
        return self.dtype is not None


Form = Mapping[str, ArgumentSpec]  # by each leaf's path


@dataclass(frozen=True)
class _Entry:
    seconds: float
    compilations: int
    form: Form | None = None  # None for the job's own code

    @property
    def kind(self) -> Hashable:
        return None if self.form is None else tuple(spec.key for spec in self.form.values())


class CallLog:
    """The job's own code and its calls take turns. What the harness does between is left out."""

    def __init__(self, compilations: Callable[[], int]) -> None:
        self._compilations = compilations
        self._entries: list[_Entry] = []
        self.calls = 0
        self.resume()

    def resume(self) -> None:
        self._counted, self._since = self._compilations(), clock.now()

    def pause(self, form: Form | None = None) -> None:
        seconds = clock.now() - self._since
        self._entries.append(_Entry(seconds, self._compilations() - self._counted, form))

    def time(self, call: Call, form: Form) -> Any:
        self.resume()
        result = call()
        self.pause(form)
        self.calls += 1
        return result

    def summary(self) -> JobTiming:
        steady = _SteadyTimes(self._entries)
        stride = math.ceil(self.calls / MAX_TIMELINE_POINTS)
        elapsed, number, previous = 0.0, 0, None
        compilations, timeline = [], []
        for entry in self._entries:
            elapsed += entry.seconds
            if entry.form is None:
                continue
            if number % stride == 0:
                timeline.append([number + 1, elapsed])
            number += 1
            if entry.compilations:
                seconds, cause = steady.compile_s(entry), _cause(previous, entry.form)
                compilations.append(Compilation(number, entry.compilations, seconds, cause))
            previous = entry.form
        own_compiles = sum(entry.compilations for entry in self._entries if entry.form is None)
        return JobTiming(
            seconds=elapsed,
            compile_s=sum(map(steady.compile_s, self._entries)),
            calls=self.calls,
            compiles=sum(each.count for each in compilations),
            compilations=compilations,
            timeline=timeline,
            notes=[Diagnostic("job-compiles-eagerly", count=own_compiles)] if own_compiles else [],
        )


class _SteadyTimes:
    """The usual time of each kind of entry, when it does not compile."""

    def __init__(self, entries: Sequence[_Entry]) -> None:
        steady = [entry for entry in entries if not entry.compilations]
        by_kind: defaultdict[Hashable, list[float]] = defaultdict(list)
        for entry in steady:
            by_kind[entry.kind].append(entry.seconds)
        self._by_kind = {kind: median(times) for kind, times in by_kind.items()}
        calls = [entry.seconds for entry in steady if entry.form is not None]
        self._any_call_s = median(calls) if calls else 0.0

    def compile_s(self, entry: _Entry) -> float:
        """What it took beyond a like one that did not compile."""
        if not entry.compilations:
            return 0.0
        otherwise_s = 0.0 if entry.form is None else self._any_call_s
        return max(0.0, entry.seconds - self._by_kind.get(entry.kind, otherwise_s))


def _cause(before: Form | None, after: Form) -> str:
    if before is None:
        return "the first call"
    changes = []
    for path in {**before, **after}:
        old, new = before.get(path), after.get(path)
        if old != new:
            changes.append(f"{path}: {_text(old, new)} → {_text(new, old)}")
    return ", ".join(changes) or "no input changed: the function makes something anew each call"


def _text(spec: ArgumentSpec | None, other: ArgumentSpec | None) -> str:
    """With its dtype only if that is what tells it from the other."""
    if spec is None:
        return "nothing"
    if other and spec.is_array and other.is_array and spec.dtype != other.dtype:
        return f"{spec.dtype} {spec.text}"
    return spec.text
