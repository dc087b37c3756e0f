"""A job's clock: its calls and the stretches between them, and what was compiled in each."""

import itertools
from collections.abc import Callable, Mapping, Sequence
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
    key: Any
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
    def kind(self) -> Any:
        return self.form and tuple(spec.key for spec in self.form.values())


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
        entries, extra = self._entries, _compiling(self._entries)
        calls = [at for at, entry in enumerate(entries) if entry.form is not None]
        elapsed = list(itertools.accumulate(entry.seconds for entry in entries))
        stride = -(-len(calls) // MAX_TIMELINE_POINTS) or 1
        forms = [None, *(entries[at].form for at in calls)]
        compilations = [
            Compilation(
                number, entries[at].compilations, extra[at], _cause(*forms[number - 1 : number + 1])
            )
            for number, at in enumerate(calls, start=1)
            if entries[at].compilations
        ]
        own_compiles = sum(entry.compilations for entry in entries if entry.form is None)
        return JobTiming(
            seconds=elapsed[-1],
            compile_s=sum(extra),
            calls=len(calls),
            compiles=sum(each.count for each in compilations),
            compilations=compilations,
            timeline=[[n, elapsed[at]] for n, at in enumerate(calls, 1) if (n - 1) % stride == 0],
            notes=[Diagnostic("job-compiles-eagerly", count=own_compiles)] if own_compiles else [],
        )


def _compiling(entries: Sequence[_Entry]) -> list[float]:
    """What each entry that compiled took beyond a like one that did not."""
    steady: dict[Any, list[float]] = {}
    for entry in entries:
        if not entry.compilations:
            for kind in {entry.kind, entry.form and "any call"}:
                steady.setdefault(kind, []).append(entry.seconds)
    usual = {kind: median(times) for kind, times in steady.items()}
    return [
        max(0.0, entry.seconds - usual.get(entry.kind, usual.get(entry.form and "any call", 0.0)))
        if entry.compilations
        else 0.0
        for entry in entries
    ]


def _cause(before: Form | None, after: Form | None) -> str:
    if before is None or after is None:
        return "the first call"

    def text(spec: ArgumentSpec | None, other: ArgumentSpec | None) -> str:
        if spec is None:
            return "nothing"
        retyped = other and spec.is_array and other.is_array and spec.dtype != other.dtype
        return f"{spec.dtype} {spec.text}" if retyped else spec.text

    changes = [
        f"{path}: {text(old, new)} → {text(new, old)}"
        for path in {**before, **after}
        if (old := before.get(path)) != (new := after.get(path))
    ]
    return ", ".join(changes) or "no input changed: the function makes something anew each call"
