"""Where a call's time goes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.step import StatefulCall, prepared
from gradmark.backends.tracing import Span
from gradmark.backends.types import Call
from gradmark.results.record.details import Artifact, ProfileRow
from gradmark.source_lines import problems_frame, short_place
from gradmark.worker.meters import timing
from gradmark.worker.meters.alternating import AlternatingCall
from gradmark.worker.replies import Profile

PROFILED_S = 0.1
MAX_CALLS = 10
TRIES = 5  # the least disturbed is kept
MAX_TRACED = 50_000  # spans; a profile is stored whole, but its trace is cut there


def profile(bound: BoundCall, timed: Call) -> Profile:
    adapter = bound.operation.adapter
    calls = max(1, min(MAX_CALLS, int(PROFILED_S / timing.warm_up(timed))))
    if isinstance(timed, StatefulCall):
        calls = 1

    def bind() -> Call:
        return prepared(timed if isinstance(timed, AlternatingCall) else bound.bind())

    _grow_heap()
    tries = (adapter.profile(bind, calls, problems_frame) for _ in range(TRIES))
    spans = min(tries, key=lambda spans: sum(span.seconds for span in spans))
    spans.sort(key=lambda span: span.start_s)
    task = bound.operation.task
    if task.operator.is_step:  # what follows its last backward pass is the update
        last = max((at for at, span in enumerate(spans) if span.phase == "backward"), default=-1)
        spans[last + 1 :] = [replace(span, phase=None) for span in spans[last + 1 :]]
    is_reverse = adapter.settings.backend.mode == "reverse"
    has_passes = is_reverse and task.implementation.kind == "variant"
    found: dict[tuple[str, str | None, str | None], list[Span]] = {}
    for span in spans:
        phase = span.phase if has_passes else None
        place = short_place(span.frame) if span.frame else None
        found.setdefault((span.name, phase, place), []).append(span)
    rows = [_row(key, alike, calls) for key, alike in found.items()]
    rows.sort(key=lambda row: -row.total_s)
    trace = np.frombuffer(json.dumps(_trace(spans[:MAX_TRACED])).encode(), np.uint8)
    return Profile(rows, Artifact.of(trace))


def _row(key: tuple[str, str | None, str | None], spans: Sequence[Span], calls: int) -> ProfileRow:
    times = [span.seconds for span in spans]
    fused = {frame for span in spans for frame in span.fused if frame != span.frame}
    figures = len(times) / calls, sum(times) / calls, min(times), max(times)
    return ProfileRow(*key, *figures, fused=[*map(short_place, sorted(fused))])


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
