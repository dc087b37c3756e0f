"""The reference of a training step: the state that the problem's own step reaches in float64."""

from collections.abc import Callable
from dataclasses import replace

from gradmark.backends.adapter import Adapter
from gradmark.backends.first_loss import Tally
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.draws import noticing_draws, restarting
from gradmark.backends.operators.step import RESULT, prepared
from gradmark.backends.parts.steps import by_path
from gradmark.checking.step.states import State, distance, has_new_non_finite, origin
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.inputs.values import InputValues, is_float


class TrueStep:
    def __init__(
        self,
        adapter: Adapter,
        definition: Implementation,
        inputs: InputValues,
        make_inputs: Callable[[], Inputs] | None,
    ) -> None:
        """It takes the step, and raises whatever that raises."""
        self.adapter, self.definition, self.inputs = adapter, definition, inputs
        self._make_inputs = make_inputs
        take, tally = self._taker(definition), Tally()
        self.after, self.is_random = take(tally)
        self.gradient_count = tally.count
        given = {path: leaf for path, leaf in by_path(inputs.inputs).items() if is_float(leaf)}
        self.before = {path: origin(path, array, given) for path, array in self.after.items()}
        self._require_sound(again=take(Tally())[0])
        self.updates = {  # how far each array of the state moves
            path: distance(array, self.before[path])
            for path, array in self.after.items()
            if self._is_state(path, given)
        }
        if not any(self.updates.values()):
            raise CellError("error", Diagnostic("step-changes-nothing"))

    def state_after(self, variant: Implementation) -> State | None:
        """In float64 too. None if it fails there."""
        try:
            return self._taker(variant)(Tally())[0]
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it may be written for 16 bits alone
            return None

    def _taker(self, step: Implementation) -> Callable[[Tally], tuple[State, bool]]:
        """It takes the step in float64, and gives the new state and whether anything was drawn."""
        adapter, wide = self.adapter, replace(self.inputs.widened(), is_random=True)
        operation = make_operation(
            adapter, restarting(adapter, step), wide, "step", {}, self._make_inputs
        )
        call = operation.bind(operation.signature.put(wide))

        def take(tally: Tally) -> tuple[State, bool]:
            with adapter.parts.reference.widening(), adapter.parts.draws.holding():
                ready = prepared(call)
                adapter.parts.draws.restart()
                with adapter.parts.reference.counting_gradients(tally):
                    result, has_drawn = noticing_draws(adapter, ready)
            return operation.read(result).state or {}, has_drawn

        return take

    def _is_state(self, path: str, given: State) -> bool:
        """What a step returns is a metric, unless it is shaped like an input."""
        array = self.after[path]
        if not path.startswith(RESULT):
            return True
        if array.size == 1 and any(each.size > 1 for each in self.inputs.variables):
            return False
        return any(each.shape == array.shape for each in given.values())

    def _require_sound(self, again: State) -> None:
        for path, array in self.after.items():
            if has_new_non_finite(array, self.before[path]):
                raise CellError("error", Diagnostic("own-step-not-finite", path=path))
            if path not in again or distance(array, again[path]) > 1e-9 * distance(array, 0):
                raise CellError("error", Diagnostic("step-keeps-state", path=path))
