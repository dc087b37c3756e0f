"""JAX's compilations, as its monitoring tells of them."""

from typing import Any, final

import jax.monitoring

from gradmark.backends.parts.report import Report

_STAGES = "/jax/core/compile/"
_COMPILED = f"{_STAGES}backend_compile_duration"


@final
class JaxReport(Report):
    def __init__(self) -> None:
        self.compilations = 0
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._hear)

    def _hear(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if not event.startswith(_STAGES):
            return
        if event == _COMPILED:
            self.compilations += 1
        while self._spans and self._spans[-1][0] >= start_time:  # it lay inside this one
            self._spans.pop()
        self._spans.append((start_time, end_time))

    def compile_seconds(self) -> float:
        return sum(end - start for start, end in self._spans)
