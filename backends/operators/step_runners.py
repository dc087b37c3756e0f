"""The two ways to start every call of a training step from the same state."""

from abc import ABC, abstractmethod
from contextlib import nullcontext
from functools import partial
from typing import Any, final

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.arguments import Arguments, Signature
from gradmark.backends.parts.steps import LiveState, by_path
from gradmark.backends.parts.tracer import Precision
from gradmark.backends.types import Arrays, Call
from gradmark.problems.definition import Inputs
from gradmark.problems.inputs.values import InputValues


class StepRunner(ABC):
    shares_state = True  # between its calls

    @abstractmethod
    def prepare(self) -> Call:
        """Put the state back, and return a call that starts from it."""

    @abstractmethod
    def after(self, result: Any) -> tuple[Any, dict[str, Any]]:
        """What the step itself returned, and the arrays of its state, by path."""

    @abstractmethod
    def precision(self) -> Precision: ...


@final
class WithNewArguments(StepRunner):
    """Every call gets new arguments, unless the first has left its own as they were."""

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
        unspent = self._adapter.parts.steps.unspent

        def call_and_wait_for_inputs() -> Any:
            result, _ = wait((call(), unspent(inputs)))
            return result

        return call_and_wait_for_inputs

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
        owned = arguments.mapped(self._adapter.parts.steps.donatable)
        self._adapter.wait(owned.arrays)
        return owned

    def _with_changes(self, variables: Arrays, constants: Arrays) -> tuple[Any, dict[str, Any]]:
        inputs = self._signature.inputs(variables, constants)
        before = by_path(inputs)
        result = self._signature.function(**inputs)
        changes = {path: it for path, it in by_path(inputs).items() if it is not before.get(path)}
        returnable = self._adapter.parts.transforms.returnable
        return returnable(result), returnable(changes)

    def _is_untouched(self) -> bool:
        now = by_path(self._inputs)
        if any(leaf is not self._before.get(path) for path, leaf in now.items()):
            return False
        if any(map(self._adapter.parts.steps.is_used_up, now.values())):
            return False
        return not self._signature.changed(self._arguments, self._point)


@final
class WithLiveState(StepRunner):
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
