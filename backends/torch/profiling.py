"""PyTorch's profiler, told the problem's lines."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity, record_function

from gradmark.backends.settings import Settings
from gradmark.backends.tracing import (
    Locate,
    Phase,
    Span,
    stack,
)
from gradmark.backends.types import Call

_LINE, _BACKWARD, _BINDING = "line ", "autograd::engine::evaluate_function", "binding"
_OPERATIONS = ("aten::", "graph_", "triton_")  # eager ones, and Inductor's kernels


class _Lines(TorchFunctionMode):
    """The profiler's own stacks give a function's first line, not the one that is running."""

    def __init__(self, locate: Locate) -> None:
        super().__init__()
        self._locate = locate
        self.frames: dict[str, tuple[str, int]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if frame := self._locate(stack()):
            self.frames[label := f"{_LINE}{frame}"] = frame
        with record_function(label) if frame else nullcontext():
            return func(*args, **(kwargs or {}))


def profile(bind: Callable[[], Call], calls: int, locate: Locate, settings: Settings) -> list[Span]:
    lines, on_gpu = _Lines(locate), settings.device == "cuda"
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_gpu else [ProfilerActivity.CPU]
    compiled = settings.backend.compiled  # then a mode would make the compiler start again
    with torch.profiler.profile(activities=activities) as run, nullcontext() if compiled else lines:
        with record_function(_BINDING):  # for the lines of a pullback's forward pass
            call = bind()
        for _ in range(calls):
            call()
    spans, frame_of_node = [], dict[int, Any]()
    for event in sorted(run.events() or [], key=lambda event: event.time_range.start):
        around = list(_ancestors(event))
        node = next((each for each in around if each.name.startswith(_BACKWARD)), None)
        frame = next(
            (lines.frames[each.name] for each in around if each.name in lines.frames), None
        )
        if node:
            frame = frame_of_node.get(node.sequence_nr, frame)
        elif event.sequence_nr >= 0 and frame:
            frame_of_node[event.sequence_nr] = frame
        if event.name.startswith(_OPERATIONS) and around[-1].name != _BINDING:
            own = event.self_device_time_total if on_gpu else event.self_cpu_time_total
            phase: Phase = "backward" if node else "forward"
            start, whole = event.time_range.start / 1e6, event.time_range.elapsed_us() / 1e6
            name = re.sub(r"^aten::|^graph_\d+_cpp_", "", event.name)
            if own > 0:
                spans.append(Span(name, start, own / 1e6, phase, frame, whole))
    return spans


def _ancestors(event: Any) -> Any:
    while event is not None:
        yield event
        event = event.cpu_parent
