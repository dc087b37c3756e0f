"""A whole training step, which takes its own gradient, and may change or use up its inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, final

import numpy as np

from gradmark.backends import first_loss
from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import outputs
from gradmark.backends.operators.arguments import Arguments, placed
from gradmark.backends.operators.operation import Operation, Outcome
from gradmark.backends.operators.step_runners import StepRunner, WithLiveState, WithNewArguments
from gradmark.backends.parts.steps import StepInputs, by_path
from gradmark.backends.parts.tracer import Precision
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Implementation, Inputs, wrapping
from gradmark.problems.inputs.to_numpy import float_dtype
from gradmark.problems.inputs.values import InputValues

RESULT = "the result"  # begins the paths of what a step returns; no input can have this name


class StatefulCall:
    """A call whose inputs are put back each time, which a meter does off the clock."""

    def __init__(self, prepare: Callable[[], Call], shares_state: bool) -> None:
        """Unless it `shares_state`, several calls can be prepared before any is made."""
        self.prepare, self.shares_state = prepare, shares_state

    def __call__(self) -> Any:
        return self.prepare()()


def prepared(call: Call) -> Call:
    """It is good for one call."""
    return call.prepare() if isinstance(call, StatefulCall) else call


def loss_inside(adapter: Adapter, step: Implementation) -> Implementation:
    """The function whose gradient the step takes first."""

    def loss(*args: Any, **kwargs: Any) -> Any:
        try:
            with adapter.parts.reference.until_first_gradient():
                step.function(*args, **kwargs)
        except first_loss.LossFound as found:
            return found.loss
        raise UnsupportedError(Diagnostic("step-takes-no-gradient"))

    return replace(step, function=wrapping(step.function, loss), kind="variant", has_aux=None)


@final
class Step(Operation):
    def _set_up(self, point: InputValues) -> None:
        adapter, signature, dtype = self.adapter, self.signature, self.adapter.settings.dtype

        def make_new() -> Inputs:
            arguments = signature.put(point.cast(dtype))
            return signature.inputs(arguments.variables, arguments.constants)

        inputs = StepInputs(point, dtype, self.task.make_inputs, make_new, partial(placed, adapter))
        self._runner: StepRunner
        if state := adapter.parts.steps.live_state(inputs):
            self._runner = WithLiveState(adapter, signature, state, point.is_random)
        else:
            self._runner = WithNewArguments(adapter, signature, point)

    def bind(self, arguments: Arguments) -> Call:
        """A runner's calls do their own waiting."""
        return self._bind(arguments)

    def _bind(self, arguments: Arguments) -> Call:
        return StatefulCall(self._runner.prepare, self._runner.shares_state)

    def precision(self, arguments: Arguments) -> Precision:
        return self._runner.precision()

    def read(self, result: Any) -> Outcome:
        returned, state = self._runner.after(result)
        state |= by_path({RESULT: returned})
        arrays = {
            path: np.array(self.adapter.get(leaf))
            for path, leaf in state.items()
            if (float_dtype(leaf) and not self.adapter.parts.steps.is_used_up(leaf))
            or (isinstance(leaf, float) and path.startswith(RESULT))
        }
        loss = _loss_among(returned)
        return Outcome(None if loss is None else self._host(loss, "value"), state=arrays)


def _loss_among(returned: Any) -> Any:
    """The last scalar at the top of what a step returns, as the state usually comes first."""
    parts = returned[::-1] if isinstance(returned, tuple | list) else [returned]
    for part in parts:
        loss = part.get("loss") if isinstance(part, dict) else part
        if outputs.is_scalar(loss):
            return loss
    return None
