"""The problem's own function in float64, as finite differences need it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.errors import MalformedResultError
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.draws import noticing_draws, restarting
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.parts.reference import Stopper
from gradmark.backends.settings import Settings
from gradmark.checking import suspects
from gradmark.checking.slopes.directions import rms
from gradmark.diagnostics import Diagnostic, Line, diagnostic_of
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues, NumpyArray


class ReferenceFunction:
    def __init__(self, adapter: Adapter, definition: Implementation, timed: InputValues) -> None:
        """It evaluates the function at `timed`, and raises whatever that raises."""
        self.adapter, self.definition, self._timed = adapter, definition, timed
        self._operation = make_operation(adapter, definition, timed, "value")
        self._compiled: Callable[..., Any] | None = None
        self._may_compile = adapter.traces_every_call
        self._assumes_symmetry: dict[int, bool] = {}
        self.is_random = False
        adapter.parts.reference.has_widened = False  # by another function
        first, self.is_random = noticing_draws(adapter, partial(self.value, timed.widened()))
        self.was_widened = adapter.parts.reference.has_widened  # it asked for float32 somewhere
        if self.is_random and timed.batch:  # each example is to get the same draws
            self._operation = make_operation(
                adapter, definition, replace(timed, is_random=True), "value"
            )
        self.first_value: NumpyArray = self.value(timed.widened()) if self.is_random else first

    def assumes_symmetry(self, variable: int) -> bool:
        """Whether the variable is symmetric, and reaches an operation that needs it to stay so."""
        if variable not in self._assumes_symmetry:
            self._assumes_symmetry[variable] = suspects.assumes_symmetry(
                self.adapter, self._operation.signature, self._timed, variable
            )
        return self._assumes_symmetry[variable]

    @cached_property
    def may_sort_ties(self) -> bool:
        return suspects.may_sort_ties(self.adapter, self._operation.signature, self._timed)

    @cached_property
    def has_own_rule(self) -> bool:
        """Whether `derivative` runs a rule of the user's, and so is no independent judge."""
        return bool(self.own_rules())

    def own_rules(self) -> tuple[Line, ...]:
        """Those of the user's that `derivative` runs."""
        if self.adapter.settings.backend.mode != "reverse":  # then it ignores `xp`'s rules
            return ()
        wide = self._timed.widened()
        with self.adapter.parts.reference.widening():
            return suspects.of_variant(self.adapter, self._operation.signature, wide).rules

    def prepare_for_many_calls(self) -> None:
        """Compiles it if each eager call compiles anew, as one with a scan or a solver does."""
        if not self._may_compile:
            return
        self._may_compile, wide = False, self._timed.widened()
        compilations = self.adapter.compilations()
        eager = self.value(wide)
        if self.adapter.compilations() == compilations:
            return
        self._compiled = self.adapter.compile(self._operation.objective)
        with suppress(Exception):  # eager code can do more than compiled code
            if rms(self.value(wide) - eager) <= 1e-9 * rms(eager):
                return
        self._compiled = None

    def value(
        self, inputs: InputValues, stopper: Stopper | None = None, seed: int = 0
    ) -> NumpyArray:
        """`seed` is for the function's own draws."""
        adapter = self.adapter
        arguments = _read_only(self._operation.signature.put(inputs.with_fresh_state()))
        if self.is_random:
            adapter.parts.draws.restart(seed)
        with adapter.parts.reference.stopping(stopper, arguments.variables), self._holding(adapter):
            if self._compiled and seed == 0:  # it has that seed's draws compiled in
                result = adapter.wait(self._compiled(arguments.variables, arguments.constants))
            else:
                result = self._operation.bind(arguments)()
        try:
            value = self._operation.read(result).value
        except MalformedResultError as error:
            cause = Diagnostic("loss-is-no-array", cause=diagnostic_of(error))
            raise CellError("error", cause) from error
        assert value is not None
        if value.dtype.kind == "c":
            raise CellError("error", Diagnostic("loss-is-complex"))
        return value.astype(np.float64)

    def derivative(self, inputs: InputValues, op: str) -> Outcome | None:
        """By the framework's own reverse mode, or autograd's for `xp`; None if that fails."""
        try:
            adapter, definition = self._in_reverse_mode(), self.definition
            if self.is_random:
                definition = restarting(adapter, definition)
            operation = make_operation(adapter, definition, inputs, op)
            operation.complete()
            with adapter.parts.reference.widening(), self._holding(adapter):
                result = operation.bind(operation.signature.put(inputs.with_fresh_state()))()
            outcome = operation.read(result)
        except Exception:  # noqa: BLE001 - then the cells' notes say what could not be checked
            return None
        is_finite = all(np.isfinite(array).all() for array in outcome.derivative or [])
        return outcome if is_finite else None

    def _in_reverse_mode(self) -> Adapter:
        if self.adapter.settings.backend.mode == "reverse":
            return self.adapter
        backend = next(each for each in references_for(None) if each.mode == "reverse")
        return load_adapter(Settings(backend, reference=True))

    def _holding(self, adapter: Adapter) -> AbstractContextManager[Any]:
        return adapter.parts.draws.holding() if self.is_random else nullcontext()


def _read_only(arguments: Arguments) -> Arguments:
    """One call must not change what the next one sees."""

    def locked(array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        view = array.view()
        view.flags.writeable = False
        return view

    variables, constants = map(locked, arguments.variables), map(locked, arguments.constants)
    return Arguments(tuple(variables), tuple(constants))
