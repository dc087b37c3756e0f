"""Where a call's time goes, and which operation first makes a number that is not finite."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from gradmark.backends.tracing import Span, WatchedOperation
from gradmark.results.record.details import Artifact, ProfileRow
from gradmark.source_lines import at_line, problems_frame, short_place
from gradmark.worker import timing
from gradmark.worker.subject import Subject

PROFILED_S = 0.1
MAX_CALLS = 10
TRIES = 5  # the least disturbed is kept
MAX_TRACED = 50_000  # spans; a profile is stored whole, but its trace is cut there
_GUARD = (
    "A where does not shield a gradient from the branch that it leaves out, so guard the "
    "argument too, as in sqrt(where(ok, x, 1)), or add a small number"
)


def profile(subject: Subject) -> dict[str, Any]:
    adapter = subject.operation.adapter
    calls = max(1, min(MAX_CALLS, int(PROFILED_S / timing.calibrate(subject.call))))
    _grow_heap()
    tries = (adapter.profile(subject.bind, calls, problems_frame) for _ in range(TRIES))
    spans = min(tries, key=lambda spans: sum(span.seconds for span in spans))
    spans.sort(key=lambda span: span.start_s)
    has_passes = subject.operation.task.implementation.kind == "variant"
    has_passes &= adapter.settings.backend.mode == "reverse"
    found: dict[tuple[str, str | None, str | None], list[float]] = {}
    for span in spans:
        key = span.name, span.phase if has_passes else None, span.frame and short_place(span.frame)
        found.setdefault(key, []).append(span.seconds)
    rows = [
        ProfileRow(*key, len(times) / calls, sum(times) / calls, min(times), max(times))
        for key, times in found.items()
    ]
    rows.sort(key=lambda row: -row.total_s)
    trace = np.frombuffer(json.dumps(_trace(spans[:MAX_TRACED])).encode(), np.uint8)
    return {"rows": [*map(asdict, rows)], "trace": asdict(Artifact.of(trace))}


def _grow_heap() -> None:
    """A profiler's records break the heap up, and the operations would pay for its growth."""
    pages = [np.ones(2 << 20) for _ in range(8)]
    del pages


def _trace(spans: Sequence[Span]) -> dict[str, Any]:
    """The Trace Event Format, which Perfetto opens. Its times are microseconds."""
    events = [
        {
            "ph": "X",
            "name": span.name,
            "cat": span.phase or "call",
            "ts": round((span.start_s - spans[0].start_s) * 1e6, 3),
            "dur": round((span.whole_s or span.seconds) * 1e6, 3),
            "pid": 1,
            "tid": 1,
            "args": {"line": short_place(span.frame)} if span.frame else {},
        }
        for span in spans
    ]
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def blame(subject: Subject) -> str:
    """A sentence that names the culprit, or nothing if the framework cannot find one."""
    adapter, first = subject.operation.adapter, dict[str, tuple[WatchedOperation, str]]()

    def flaw(values: list[Any]) -> str | None:
        numbers = [v for v in values if isinstance(v, float) or hasattr(v, "dtype")]
        hosts = [host for host in map(adapter.get, numbers) if host.dtype.kind in "fc"]
        if any(np.isnan(host).any() for host in hosts):
            return "NaN"
        return "infinity" if any(np.isinf(host).any() for host in hosts) else None

    def see(step: WatchedOperation) -> None:
        if step.phase not in first and (made := flaw(step.made)) and not flaw(step.given):
            first[step.phase] = step, made

    try:
        with np.errstate(all="ignore"):
            subject.watch(see, problems_frame)
    except Exception:  # noqa: BLE001 - the cell is wrong already, and says so without a culprit
        return ""
    if "backward" not in first:
        return ""
    step, made = first.get("forward", first["backward"])
    whose = step.name if step.phase == "forward" else f"the derivative of {step.name}"
    return f". The first {made} comes from {whose}{at_line(step.frame)}. {_GUARD}"
