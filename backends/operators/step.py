"""A whole training step, which takes its own gradient, and may change or use up its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, final

import numpy as np

from gradmark.backends import first_loss
from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import outputs
from gradmark.backends.operators.arguments import Arguments, Signature, placed
from gradmark.backends.operators.operation import Operation, Outcome
from gradmark.backends.parts.steps import LiveState, StepInputs, by_path
from gradmark.backends.parts.tracer import Precision
from gradmark.backends.types import Arrays, Call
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


class _Runner(ABC):
    shares_state = True  # between its calls

    @abstractmethod
    def prepare(self) -> Call:
        """Put the state back, and return a call that starts from it."""

    @abstractmethod
    def after(self, result: Any) -> tuple[Any, dict[str, Any]]:
        """What the step itself returned, and the arrays of its state, by path."""

    @abstractmethod
    def precision(self) -> Precision: ...


def loss_inside(adapter: Adapter, step: Implementation) -> Implementation:
    """The function whose gradient the step takes first."""

    def loss(*args: Any, **kwargs: Any) -> Any:
        try:
            with adapter.parts.reference.until_first_gradient():
                step.function(*args, **kwargs)
        except first_loss.Found as found:
            return found.loss
        raise UnsupportedError("it asks for no gradient")

    return replace(step, function=wrapping(step.function, loss), kind="variant", has_aux=None)


@final
class _WithNewArguments(_Runner):
    """Unless the first call has left its arguments as they were."""

    shares_state = False

    def __init__(self, adapter: Adapter, signature: Signature, point: InputValues) -> None:
        self._adapter, self._signature, self._point = adapter, signature, point
        is_compiled = adapter.settings.backend.compiled
        self._compiled = adapter.parts.steps.compile(self._with_changes) if is_compiled else None
        self._call: Call | None = None
        self._is_pure: bool | None = None

    def prepare(self) -> Call:
        if self._call and self._is_pure is None:
            self._is_pure = self._is_untouched()
        if not (self._call and self._is_pure):
            self._arguments = self._new_arguments()
            given = self._arguments.variables, self._arguments.constants
            self._inputs = self._signature.inputs(*given)
            self._before = by_path(self._inputs)
            if compiled := self._compiled:
                self._call = lambda: compiled(*given)
            else:
                self._call = self._signature.direct_call(self._inputs)
        call: Call = self._call
        wait, inputs = self._adapter.wait, self._inputs
        if self._compiled or self._is_pure:
            return lambda: wait(call())
        return lambda: wait((call(), self._adapter.parts.steps.unspent(inputs)))[0]

    def after(self, result: Any) -> tuple[Any, dict[str, Any]]:
        returned, changes = result if self._compiled else (result, {})
        return returned, by_path(self._inputs) | changes

    def precision(self) -> Precision:
        arguments = self._new_arguments()
        return self._adapter.parts.tracer.precision_of(
            self._with_changes, arguments.variables, arguments.constants
        )

    def _new_arguments(self) -> Arguments:
        arguments = self._signature.put(self._point.cast(self._adapter.settings.dtype))
        own = (
            tuple(map(self._adapter.parts.steps.donatable, each))
            for each in vars(arguments).values()
        )
        return Arguments(*self._adapter.wait(tuple(own)))

    def _with_changes(self, variables: Arrays, constants: Arrays) -> tuple[Any, dict[str, Any]]:
        before = by_path(inputs := self._signature.inputs(variables, constants))
        result = self._signature.function(**inputs)
        changes = {path: it for path, it in by_path(inputs).items() if it is not before.get(path)}
        return self._adapter.parts.transforms.returnable(
            result
        ), self._adapter.parts.transforms.returnable(changes)

    def _is_untouched(self) -> bool:
        now = by_path(self._inputs)
        if any(leaf is not self._before.get(path) for path, leaf in now.items()):
            return False
        if any(map(self._adapter.parts.steps.is_used_up, now.values())):
            return False
        return not self._signature.changed(self._arguments, self._point)


@final
class _WithLiveState(_Runner):
    """Every call gets the same objects, whose contents are put back."""

    def __init__(
        self, adapter: Adapter, signature: Signature, state: LiveState, is_random: bool
    ) -> None:
        self._adapter, self._signature, self._state = adapter, signature, state
        self._is_random = is_random
        self._staged = adapter.staged(signature.function)

    def prepare(self) -> Call:
        adapter, state = self._adapter, self._state
        if not state.is_settled:
            with adapter.parts.draws.holding() if self._is_random else nullcontext():
                adapter.parts.draws.restart()
                self._signature.function(**self._arguments())
            state.settle()
        state.restore()
        call = adapter.wait(partial(self._staged, **self._arguments()))
        return (lambda: adapter.wait(call())) if adapter.asynchronous else call

    def after(self, result: Any) -> tuple[Any, dict[str, Any]]:
        return result, self._state.arrays()

    def precision(self) -> Precision:
        self.prepare()
        call = partial(self._signature.function, **self._arguments())
        return self._adapter.parts.tracer.precision_of(call)

    def _arguments(self) -> Inputs:
        return {name: self._state.inputs[name] for name in self._signature.wanted}


@final
class Step(Operation):
    def _set_up(self, point: InputValues) -> None:
        adapter, signature, dtype = self.adapter, self.signature, self.adapter.settings.dtype

        def make_new() -> Inputs:
            arguments = signature.put(point.cast(dtype))
            return signature.inputs(arguments.variables, arguments.constants)

        inputs = StepInputs(point, dtype, self.task.make_inputs, make_new, partial(placed, adapter))
        self._runner: _Runner
        if state := adapter.parts.steps.live_state(inputs):
            self._runner = _WithLiveState(adapter, signature, state, point.is_random)
        else:
            self._runner = _WithNewArguments(adapter, signature, point)

    def bind(self, arguments: Arguments) -> Call:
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
    for part in [returned, *(returned[::-1] if isinstance(returned, tuple | list) else ())]:
        loss = part.get("loss") if isinstance(part, dict) else part
        if outputs.is_scalar(loss):
            return loss
    return None
