"""An operation with its arguments in place: the one callable that is both checked and timed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.operation import Operation
from gradmark.backends.parts.tracer import Precision
from gradmark.backends.tracing import Locate, Watcher
from gradmark.backends.types import Call
from gradmark.problems.inputs.values import InputValues, is_array


class BoundCall:
    def __init__(self, operation: Operation, point: InputValues) -> None:
        self.operation = operation
        self.dtype = operation.adapter.settings.dtype
        self._point = point.cast(self.dtype)
        self._only_renormalises: bool | None = None  # unknown until a call changes its inputs
        self.rebind()

    def rebind(self) -> None:
        self._arguments = self.operation.signature.put(self._point)
        self._kept = self.operation.adapter.parts.steps.keep(self._arguments.arrays)
        started = time.perf_counter()
        self.call = self.bind()
        self.binding_s = time.perf_counter() - started

    def bind(self) -> Call:
        return self.operation.bind(self._arguments)

    def finish_on_the_clock(self, result: Any) -> str | None:
        if kind := self.operation.finish_on_the_clock(result):
            self.call = self.bind()
        return kind

    def shared_part(self) -> Call | None:
        return self.operation.shared_part(self._arguments)

    def move_to(self, point: InputValues) -> None:
        """In place, so that an answer cached by an array's address is seen to be stale."""
        for ours, theirs in zip(self._point.arrays, point.arrays, strict=True):
            ours[...] = theirs
        self.operation = self.operation.at(self._point)
        self.rebind()

    def reset_state(self, original: InputValues) -> None:
        """A network's state moves with every call, and the reference saw it as it began."""
        if self._only_renormalises:
            self.move_to(original)
        for name in (network.state_name for network in original.networks.values()):
            for key, array in original.inputs[name].items():
                if is_array(array):
                    self._point.inputs[name][key][...] = array
        if original.networks:
            self.rebind()

    def has_changed(self, original: InputValues) -> bool:
        """Whether a call has written into its inputs, other than by an embedding's `max_norm`."""
        if not self.operation.signature.changed(self._arguments, original):
            return False
        if self._only_renormalises is None:
            self._only_renormalises = self._is_pure_without_renormalising(original)
        return not self._only_renormalises

    def _is_pure_without_renormalising(self, original: InputValues) -> bool:
        adapter, signature = self.operation.adapter, self.operation.signature
        copy = signature.put(original.cast(self.dtype))
        user_code = adapter.parts.user_code
        variables = tuple(map(user_code.track, copy.variables))
        call = partial(signature.as_written(), variables, copy.constants)
        try:
            was_left_out = user_code.call_without_renormalising(call)
        except Exception:  # noqa: BLE001 - then nothing excuses the change
            return False
        finally:
            self.call = self.bind()  # a network has been filled with other arrays
        return was_left_out and not signature.changed(copy, original)

    @contextmanager
    def spare_arguments(self) -> Iterator[Arguments]:
        """For calls that must leave the timed state as it is."""
        try:
            yield self.operation.signature.put(self._point.with_fresh_state())
        finally:
            self.call = self.bind()  # a network has been filled with other arrays

    def precision(self) -> Precision:
        with self.spare_arguments() as arguments:
            return self.operation.precision(arguments)

    def watch(self, see: Watcher, locate: Locate) -> None:
        """Show each operation of the gradient of the value's sum."""
        adapter, objective = self.operation.adapter, self.operation.signature.objective()
        arguments = self._arguments.variables, self._arguments.constants
        adapter.parts.tracer.watch(
            lambda *given: adapter.xp.sum(objective(*given)), arguments, see, locate
        )
