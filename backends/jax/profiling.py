"""JAX's profiler, with each XLA operation traced to its line."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.extend

from gradmark.backends.tracing import Frames, Locate, Phase, Span
from gradmark.backends.types import Call

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%?([\w.-]+) = .*?\b([a-z-]+)\((.*)$", re.MULTILINE)
_COMPUTATION = re.compile(r"^(?:ENTRY )?%?([\w.-]+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_TELLING = ("scatter", "gather", "dot", "convolution", "sort")  # what a fusion's name may hide


def profile(bind: Callable[[], Call], calls: int, locate: Locate) -> list[Span]:
    call = bind()
    with tempfile.TemporaryDirectory() as folder:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(folder, profiler_options=options):
            for _ in range(calls):
                call()
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    known: dict[tuple[str, str], Span] = {}
    for executable in jax.extend.backend.get_backend().live_executables():
        for module in executable.hlo_modules():
            known |= {
                (module.name, _as_kernel(op)): it
                for op, it in _operations(module.to_string(), locate)
            }
    spans = []
    for line in (line for plane in data.planes for line in plane.lines):
        events = [(event, dict(event.stats)) for event in line.events]
        events = [each for each in events if "hlo_op" in each[1] and "end: " not in each[0].name]
        for (event, stats), own in zip(events, _own_times([e for e, _ in events]), strict=True):
            # A GPU runs many kernels as one command buffer, and names each after its operation.
            op = event.name if stats["hlo_op"].startswith("command_buffer") else stats["hlo_op"]
            span = known.get((stats.get("hlo_module", ""), _as_kernel(op)), Span(op, 0.0, 0.0))
            start_s, whole_s = event.start_ns / 1e9, event.duration_ns / 1e9
            spans.append(replace(span, start_s=start_s, seconds=own / 1e9, whole_s=whole_s))
    return spans


def _as_kernel(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _own_times(events: list[Any]) -> list[float]:
    """A loop's event holds those of its body."""
    own, open_ = [event.duration_ns for event in events], list[int]()
    for at in sorted(range(len(events)), key=lambda at: (events[at].start_ns, -own[at])):
        while open_ and events[open_[-1]].end_ns < events[at].end_ns:
            open_.pop()
        if open_:
            own[open_[-1]] -= events[at].duration_ns
        open_.append(at)
    return own


def _operations(hlo: str, locate: Locate) -> Iterator[tuple[str, Span]]:
    """By name, each instruction as a span that has no times yet."""
    bodies = {name: _INSTRUCTION.findall(body) for name, body in _COMPUTATION.findall(hlo)}
    frames = _frame_reader(hlo)
    for name, _, rest in _INSTRUCTION.findall(hlo):
        called = re.search(r"calls=%?([\w.-]+)", rest)
        inside = bodies.get(called[1], []) if called else []
        telling = [(kind, text) for _, kind, text in inside if kind in _TELLING]
        hidden = sorted({kind for kind, _ in telling if kind not in name})
        label = re.sub(r"(\.\d+|\.clone)+$|^wrapped_", "", name)
        texts = [rest, *(text for _, _, text in reversed(inside))]
        about = next((text for text in texts if "op_name=" in text), "")
        phase: Phase = "backward" if "transpose(" in about else "forward"
        primitive = re.search(r'op_name="[^"]*?(\w+)"', about)
        if label.startswith("ynn_") and primitive:
            hidden = [primitive[1]]  # a library's fusion, whose name says nothing
        if hidden:
            label += f" ({', '.join(hidden)})"
        fused = tuple(filter(None, dict.fromkeys(locate(frames(text)) for text in texts)))
        frame = locate(frames(about))
        yield name, Span(label, 0.0, 0.0, phase if about else None, frame, fused=fused)


def _frame_reader(hlo: str) -> Callable[[str], Frames]:
    files = dict(re.findall(r'^(\d+) "(.*)"$', hlo.partition("FunctionNames")[0], re.MULTILINE))
    places = re.findall(r"^(\d+) \{file_name_id=(\d+) \S+ line=(\d+)", hlo, re.MULTILINE)
    located = {number: (files[file], int(line)) for number, file, line in places}
    links = re.findall(r"^(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)", hlo, re.MULTILINE)
    linked = {int(number): (located[place], int(parent)) for number, place, parent in links}

    def frames(metadata: str) -> Frames:
        if older := re.search(r'source_file="(.*?)" source_line=(\d+)', metadata):
            yield older[1], int(older[2])
        innermost = re.search(r"stack_frame_id=(\d+)", metadata)
        number = int(innermost[1]) if innermost else 0
        while number in linked:
            frame, parent = linked[number]
            yield frame
            number = min(parent, number) - 1  # a parent's number is printed one too high

    return frames
