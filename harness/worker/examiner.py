"""The worker's side of a check: it makes the calls, and leaves their results for the reference."""

import secrets
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradmark.backends.operators.bound_call import BoundCall
from gradmark.checking import call_check, suspects
from gradmark.checking.nan_source import name_nan_source
from gradmark.checking.policy import CallSummary, Fault, Suspects
from gradmark.problems.inputs.values import InputValues
from gradmark.worker import pickle_files
from gradmark.worker.messages import point_path


class Examiner:
    def __init__(self, bound: BoundCall, folder: Path) -> None:
        self.bound, self._folder = bound, folder

    def call_at(self, number: int, judged: Container[str]) -> CallSummary:
        """A result whose digest is among the `judged` is not saved."""
        bound, timed = self.bound, self._point(0)
        if bound.has_changed(timed):  # by an earlier call, which moving would undo
            return CallSummary(number, fault=Fault(call_check.CHANGES_INPUTS))
        if number == 0:
            bound.reset_state(timed)
            return self.examine(bound.call(), 0, judged)
        bound.move_to(self._point(number))
        call = self.examine(bound.call(), number, judged)
        bound.move_to(timed)
        return call

    def examine(self, result: Any, number: int, judged: Container[str] = ()) -> CallSummary:
        call, outcome = call_check.examine(self.bound, result, self._point(number), number)
        if kind := self.bound.finish_on_the_clock(result):
            note = f"it returns a {kind}, which may be lazy, so converting that is timed too"
            call = replace(call, notes=[*call.notes, note])
        if call.fault or call.digest in judged:
            return call
        pickle_files.save(path := self._folder / f"result-{secrets.token_hex(8)}", outcome)
        return replace(call, file=str(path))

    def remembers(self) -> bool:
        return call_check.remembers(self.bound, self._point(0))

    def suspects(self, not_finite: bool) -> Suspects:
        if not_finite and (source := name_nan_source(self.bound)):
            return Suspects(nan_source=source)
        operation = self.bound.operation
        return suspects.of_variant(operation.adapter, operation.signature, self._point(0))

    def _point(self, number: int) -> InputValues:
        """Mapped each time, since all the workers of a race are alive at once."""
        point: InputValues = pickle_files.load(point_path(self._folder, number))
        return point
