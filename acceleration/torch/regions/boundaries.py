"""A region as a pure function, with the calls that PyTorch makes on its way in and out."""

import operator
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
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
        return any(call.has_grad for call in self.calls)

    def around(self, function: Any) -> list[Call]:
        """With `function` in place of the body."""
        call = Call(function, tuple(self.body.inputs), {}, self.body.outputs, self.has_grad)
        return [*self.before, call, *self.after]


def region_of(stage: Stage, makers: Mapping[Value, Call]) -> Region:
    calls = calls_of(stage.operations)
    outputs, views = _without_views([it for it in stage.outputs if isinstance(it, Value)], calls)
    inputs, stacking, selections = list[Value](), list[Call](), dict[Value, Call]()
    for series in _series([it for it in stage.inputs if isinstance(it, Value)], makers):
        if len(series) < MIN_STACKED:
            inputs += series
            continue
        stack = replace(series[0], shape=(len(series), *series[0].shape), memory=object())
        inputs.append(stack)
        stacking.append(Call(torch.stack, (series,), {}, [stack]))
        for at, value in enumerate(series):
            selections[value] = Call(operator.getitem, (stack, at), {}, [value])
    body = []
    for call in calls:
        body += [selections.pop(value) for value in call.reads if value in selections]
        body.append(call)
    return Region(calls, stacking, Program(inputs, body, outputs), views, stage.saved_s)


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


def _series(inputs: Sequence[Value], makers: Mapping[Value, Call]) -> list[list[Value]]:
    """Those that one line has made, such as the noise of each step.

    A loop can be rolled up only if it reads them from one tensor.
    """
    found = defaultdict[Hashable, list[Value]](list)
    for value in inputs:
        maker = makers.get(value)
        place = (maker.function, maker.line) if maker else value
        found[place, value.shape, value.dtype, value.requires_grad].append(value)
    return [*found.values()]
