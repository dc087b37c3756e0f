"""A region as a pure function, with the calls that PyTorch makes on its way in and out."""

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from gradmark.acceleration.partition import Stage
from gradmark.acceleration.torch.graphs.graph import Call, Value
from gradmark.acceleration.torch.graphs.running import Program
from gradmark.acceleration.torch.regions.planning import calls_of

MIN_STACKED = 8


@dataclass(frozen=True, eq=False)
class Region:
    calls: list[Call]  # as PyTorch makes them, if the region is not compiled
    before: list[Call]
    body: Program  # it writes to no input, and no output is a view
    after: list[Call]
    saved_s: float

    @property
    def has_grad(self) -> bool:
        return _has_grad(self.calls)

    def around(self, function: Any) -> list[Call]:
        """With `function` in place of the body."""
        call = Call(function, tuple(self.body.inputs), {}, self.body.outputs, self.has_grad)
        return [*self.before, call, *self.after]


def region_of(stage: Stage, makers: Mapping[Value, Call], changing: Collection[Hashable]) -> Region:
    """`changing` are the memories that may be written to after it.

    A loop can be rolled up only if it reads from one tensor and writes to one. So what a line makes
    at each step, such as noise, crosses the boundary as a stack.
    """
    calls = calls_of(stage.operations)
    has_grad = _has_grad(calls)
    made, views = _without_views([it for it in stage.outputs if isinstance(it, Value)], calls)
    inputs, series = _stacked([it for it in stage.inputs if isinstance(it, Value)], makers)
    # The rows of a stack are views, in its order of memory.
    outputs, results = _stacked(
        made, {it: makers[it] for it in made if it.is_row_major and it.memory not in changing}
    )
    rows = {
        value: Call(operator.getitem, (stack, at), {}, [value], has_grad)
        for stack, values in series.items()
        for at, value in enumerate(values)
    }
    body = []
    for call in calls:
        body += [rows.pop(value) for value in call.reads if value in rows]
        body.append(call)
    body += [Call(torch.stack, (it,), {}, [stack], has_grad) for stack, it in results.items()]
    before = [Call(torch.stack, (it,), {}, [stack], has_grad) for stack, it in series.items()]
    after = [Call(torch.unbind, (stack,), {}, it, has_grad) for stack, it in results.items()]
    return Region(calls, before, Program(inputs, body, outputs), [*after, *views], stage.saved_s)


def _has_grad(calls: Sequence[Call]) -> bool:
    return any(call.has_grad for call in calls)


def _without_views(
    wanted: Sequence[Value], calls: Sequence[Call]
) -> tuple[list[Value], list[Call]]:
    """A kernel gives copies. So it gives what a view is of, and PyTorch makes the view again."""
    makers = {value: call for call in calls for value in call.made}
    outputs, views, waiting = dict[Value, None](), set[Call](), [*wanted]
    for value in waiting:
        maker = makers.get(value)
        if maker and not maker.is_view:
            outputs[value] = None
        elif maker and maker not in views:
            views.add(maker)
            waiting += maker.reads
    # Single numbers come first: the gradient of a first one is found in the same pass.
    ordered = sorted(outputs, key=lambda value: not (value.requires_grad and value.shape == ()))
    return ordered, [call for call in calls if call in views]


def _stacked(
    values: Sequence[Value], makers: Mapping[Value, Call]
) -> tuple[list[Value], dict[Value, list[Value]]]:
    """With a stack in place of each series that one line has made; and each stack's rows."""
    by_kind = defaultdict[Hashable, list[Value]](list)
    for value in values:
        maker = makers.get(value)
        place = (maker.function, maker.line) if maker else value
        by_kind[place, value.shape, value.dtype, value.requires_grad].append(value)
    found, rows = list[Value](), dict[Value, list[Value]]()
    for series in by_kind.values():
        if len(series) < MIN_STACKED:
            found += series
            continue
        shape = len(series), *series[0].shape
        strides = torch.empty(shape, device="meta").stride()
        found.append(replace(series[0], shape=shape, strides=strides, memory=object()))
        rows[found[-1]] = series
    return found, rows
