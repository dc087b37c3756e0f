"""The worker's side of a check: it makes the calls, and leaves their results for the reference."""

import secrets
from collections.abc import Container
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.draws import compiled_with_fixed_draws, with_fixed_draws
from gradmark.checking import suspects
from gradmark.checking.calls import examining, own_slopes
from gradmark.checking.calls.nan_source import find_nan_source
from gradmark.checking.summaries import CallSummary, CompilersDraws, Suspects
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import FULL
from gradmark.problems.inputs.values import InputValues
from gradmark.worker import pickle_files
from gradmark.worker.messages import point_path


class Examiner:
    def __init__(self, bound: BoundCall, folder: Path) -> None:
        self.bound, self._folder = bound, folder
        # The function alone only serves as a yardstick, which is not worth a second compilation.
        self._may_compile_again = bound.operation.task.operator.name != "value"

    def call_at(self, number: int, judged: Container[str]) -> CallSummary:
        """A result whose digest is among the `judged` is not saved."""
        timed = self._point(0)
        if self.bound.has_changed(timed):  # moving would undo that
            return CallSummary(number, fault=examining.CHANGES_INPUTS)
        bound = self._fixed if timed.is_random else self.bound
        with bound.operation.adapter.parts.draws.holding() if timed.is_random else nullcontext():
            self._catch_up(bound)
            if number == 0:
                bound.reset_state(timed)
                return self._examine(bound, bound.call(), 0, judged)
            bound.move_to(self._point(number))
            call = self._examine(bound, bound.call(), number, judged)
            bound.move_to(timed)
            return call

    def examine_first(self, result: Any) -> CallSummary:
        """Of a random function, this result can only be seen to be well formed."""
        timed = self._point(0)
        if not timed.is_random:
            return self._examine(self.bound, result, 0)
        first, _ = examining.examine(self.bound, result, timed, 0)
        return first if first.fault else self.call_at(0, ())

    def with_compilers_draws(self, call: CallSummary, precision: str) -> CallSummary:
        """With what compiling does to a random function's draws."""
        operation = self.bound.operation
        if call.fault or not self._is_compiled_and_random:
            return call
        if not operation.adapter.parts.draws.are_replaced_by_compiler:
            return replace(call, notes=(*call.notes, Diagnostic("draws-only-while-compiled")))
        if self._fixed is self._plain:
            draws = CompilersDraws(Diagnostic("checked-uncompiled"))
        else:
            draws = CompilersDraws(Diagnostic("checked-in-second-compilation"))
        if operation.task.operator.name == "gradient" and precision in FULL:
            error, fault = own_slopes.compare(self.bound, self._plain, self._point(0))
            draws = replace(draws, rel_error=error, fault=fault)
        return replace(call, compilers_draws=draws)

    def suspects(self, not_finite: bool) -> Suspects:
        search = find_nan_source(self.bound) if not_finite else Suspects()
        if search.nan_source:
            return search
        written = self.bound.operation.signature.original
        found = suspects.of_variant(written.adapter, written, self._point(0))
        return replace(found, gave_up=search.gave_up)

    def _examine(
        self, bound: BoundCall, result: Any, number: int, judged: Container[str] = ()
    ) -> CallSummary:
        call, outcome = examining.examine(bound, result, self._point(number), number)
        if kind := self.bound.finish_on_the_clock(result):
            call = replace(call, notes=(*call.notes, Diagnostic("lazy-result", type=kind)))
        if call.fault or call.digest in judged:
            return call
        path = self._folder / f"result-{secrets.token_hex(8)}"
        pickle_files.save(path, outcome)
        return replace(call, file=str(path))

    @cached_property
    def _is_compiled_and_random(self) -> bool:
        return self.bound.operation.adapter.settings.backend.compiled and self._point(0).is_random

    @cached_property
    def _plain(self) -> BoundCall:
        operation = self.bound.operation
        with operation.adapter.parts.draws.holding():
            return BoundCall(with_fixed_draws(operation, self._point(0)), self._point(0))

    @cached_property
    def _fixed(self) -> BoundCall:
        """The nearest thing to the timed callable that has the reference's draws."""
        operation = self.bound.operation
        if self._is_compiled_and_random and self._may_compile_again:
            return compiled_with_fixed_draws(operation, self._plain, self._point(0)) or self._plain
        return self._plain

    def _catch_up(self, bound: BoundCall) -> None:
        """With the timed callable, which may have gone from an estimate to all the passes."""
        if bound.operation.share < self.bound.operation.share:
            bound.operation.complete()
            bound.rebind()

    def _point(self, number: int) -> InputValues:
        """Mapped each time, since all the workers of a race are alive at once."""
        point: InputValues = pickle_files.load(point_path(self._folder, number))
        return point
