"""The reference of a training step: the state that the problem's own step reaches in float64."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.first_loss import Tally
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.draws import noticing_draws, restarting
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.operators.step import RESULT, loss_inside, prepared
from gradmark.backends.parts.steps import UNLISTED, by_path
from gradmark.checking import reasons, step_drift, suspects
from gradmark.checking.comparison import Tolerances
from gradmark.checking.directions import norm
from gradmark.checking.reference import Reference
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.checking.surrogates import Surrogates
from gradmark.checking.verdicts import WHOLE_UPDATE, Drift, Fault, Verdict
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.dtypes import HALF, least_precise
from gradmark.problems.inputs.values import InputValues, NumpyArray, is_float
from gradmark.problems.operators import OPERATORS

State = Mapping[str, NumpyArray]  # by path
UPDATE_TOLERANCE = {"float64": 1e-6, "float32": 0.01}
# What storing an array may change it by, relative to its size.
ROUNDING = {"float64": 1e-15, "float32": 5e-7, "float16": 5e-4, "bfloat16": 4e-3}
NEGLIGIBLE = 1e-8  # of the usual update; so small a one is the round-off of a gradient of zero
SAMPLE = 64  # entries, by which an array is matched with another

_SEVERAL_GRADIENTS = (
    "it takes several gradients, and only the first is checked by finite differences"
)
_OTHER_PARAMETERS = (
    "it updates parameters that wrt leaves out, so their gradient is not checked: pass the model "
    "as an argument, and name it in wrt"
)


class StepReference:
    def __init__(
        self,
        adapter: Adapter,
        definition: Implementation,
        point: InputValues,
        make_inputs: Callable[[], Inputs] | None,
        budget_s: float,
        surrogates: Sequence[Any] = (),
    ) -> None:
        """It takes the step, and raises whatever that raises."""
        self._surrogates = surrogates
        self._adapter, self._definition, self._point = adapter, definition, point
        self._budget_s, self._gradients = budget_s, dict[str, Verdict]()
        self._make_inputs, self._in_float64 = make_inputs, dict[tuple[str, float], Verdict]()
        take = self._taker(definition)
        self._after, self.is_random = take(tally := Tally())
        inputs = {path: leaf for path, leaf in by_path(point.inputs).items() if is_float(leaf)}
        self._before = {path: _origin(path, array, inputs) for path, array in self._after.items()}
        self._require_sound(take(Tally())[0])
        self._updates = {
            path: _distance(array, self._before[path])
            for path, array in self._after.items()
            if self._is_state(path, inputs)
        }
        if not any(self._updates.values()):
            raise CellError(
                "error",
                "the step changes none of its inputs, and returns no new state: pass the model as "
                "an argument, and update it in place or return it. For a loss, use --op gradient",
            )

        self._doubts = [_SEVERAL_GRADIENTS] * (tally.count > 1)
        others = tuple(f"{name}[" for name in point.networks if name not in point.wrt)
        if any(
            size for path, size in self._updates.items() if path.startswith((UNLISTED, *others))
        ):
            self._doubts.append(_OTHER_PARAMETERS)

    def judge(self, outcome: Outcome, tolerances: Tolerances, step: Implementation) -> Verdict:
        is_ours = step.kind == "variant" and step.using == self._definition.using
        gradient = self._verdict_on_gradient(step if is_ours else self._definition)
        if gradient.fault:
            return gradient
        state = self._judge_state(outcome.state or {}, tolerances)
        if is_ours and step.name != self._definition.name and tolerances.dtype in HALF:
            exact = self._verdict_in_float64(step, tolerances.given)
            if exact.fault:
                fault = Fault(f"even in float64, {exact.fault.text}", has_cause=True)
                return Verdict(fault, error=state.error)
        return replace(
            state,
            has_unjudged_rule=gradient.has_unjudged_rule,
            notes=gradient.notes,
            doubts=[*self._doubts, *gradient.doubts, *state.doubts],
        )

    def _taker(self, step: Implementation) -> Callable[[Tally], tuple[State, bool]]:
        """It takes the step in float64, and gives the new state and whether anything was drawn."""
        adapter, wide = self._adapter, replace(self._point.widened(), is_random=True)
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

    def _verdict_in_float64(self, variant: Implementation, given: float | None) -> Verdict:
        """There, no round-off hides a mistake. Its constants may still be of float32."""
        key = variant.name, given or 0.0
        if key not in self._in_float64:
            try:
                state, _ = self._taker(variant)(Tally())
            except MemoryError:
                raise
            except Exception:  # noqa: BLE001 - it may be written for 16 bits alone
                self._in_float64[key] = Verdict()
            else:
                self._in_float64[key] = self._judge_state(state, Tolerances("float32", given))
        return self._in_float64[key]

    def _is_state(self, path: str, inputs: State) -> bool:
        """What a step returns is a metric, unless it is shaped like an input."""
        array = self._after[path]
        if not path.startswith(RESULT):
            return True
        if array.size == 1 and any(each.size > 1 for each in self._point.variables):
            return False
        return any(each.shape == array.shape for each in inputs.values())

    def _require_sound(self, again: State) -> None:
        for path, array in self._after.items():
            if _has_new_non_finite(array, self._before[path]):
                raise CellError(
                    "error", f"after the step, {path} is NaN or infinite: keep it finite"
                )
            if path not in again or _distance(array, again[path]) > 1e-9 * _distance(array, 0):
                raise CellError(
                    "error",
                    f"two steps from the same inputs give other values of {path}, so the step "
                    f"keeps state elsewhere: make that state an input",
                )

    def _judge_state(self, claimed: State, tolerances: Tolerances) -> Verdict:
        tolerance = tolerances.given or UPDATE_TOLERANCE.get(tolerances.dtype, tolerances.part)
        stored = least_precise([self._point.dtype or "float64", *self._point.own_dtypes.values()])
        rounding = min(ROUNDING[stored], ROUNDING[tolerances.dtype])
        changed = {path: size for path, size in self._updates.items() if size}
        usual = median(size / self._after[path].size ** 0.5 for path, size in changed.items())
        whole, errors = math.hypot(*changed.values()), dict[str, float]()
        faults: dict[str, Fault] = {}
        sums: dict[str, step_drift.Sums] = {}
        # A variant may update in place what the definition returns anew.
        replaced = {id(self._before[path]) for path in changed}
        for path, got in claimed.items():
            like = self._after.get(path)
            if like is not None and like.shape == got.shape and _has_new_non_finite(got, like):
                return Verdict(Fault(f"after the step, {path} is NaN or infinite"))
        for path, update in self._updates.items():
            true = self._after[path]
            if 0 < update < NEGLIGIBLE * usual * true.size**0.5:
                continue
            if not update and id(self._before[path]) in replaced:
                continue
            if (found := _counterpart(path, true, claimed)) is None:
                if update and not _is_optimisers(path):
                    return Verdict(
                        Fault(f"it leaves no array like {path} of the problem's own step")
                    )
                continue
            if _has_new_non_finite(found, true):
                return Verdict(Fault("after the step, its state is NaN or infinite"))
            miss = _distance(found, true)
            errors[path] = miss / whole
            if update and tolerances.dtype in HALF:
                sums[path] = step_drift.sums_of(found, true, self._before[path], stored)
            if miss > tolerance * update + rounding * _distance(true, 0):
                faults[path] = self._fault(path, found, miss, miss / whole)
                if faults[path].kind != "state":
                    return Verdict(faults[path], error=miss / update)
        error = math.hypot(*errors.values())
        drifts = _drifts(sums)
        verdict = Verdict(error=error, array_errors=errors, drifts=drifts)
        drifting = tuple(path for path, it in drifts.items() if it.exceeds(tolerances.derivative))
        if faults:
            worst = max(faults.values(), key=lambda fault: fault.error)
            return replace(verdict, fault=replace(worst, arrays=(*faults,), drifting=drifting))
        if drifting:
            text = _drift_text(drifting[0], drifts[drifting[0]], tolerances.derivative)
            verdict = replace(verdict, fault=Fault(text, "state", error, drifting=drifting))
        lost = rounding * math.hypot(*(_distance(self._after[path], 0) for path in changed))
        doubt = f"the update is so small that {stored} rounds much of it away"
        return replace(verdict, doubts=[doubt] if lost > whole / 2 else [])

    def _fault(self, path: str, got: NumpyArray, miss: float, error: float) -> Fault:
        true, before, size = self._after[path], self._before[path], self._updates[path]
        against = "against the problem's own step"
        if not size:
            return Fault(
                f"it changes {path}, which the problem's own step does not", "state", error
            )
        ours, theirs = (np.nan_to_num(each - before).ravel() for each in (got, true))
        ratio = float(np.vdot(theirs, ours).real) / size**2
        if abs(ratio - 1) > 0.05 and true.size > 1 and norm(ours - ratio * theirs) < miss / 10:
            return Fault(
                f"the update of {path} is {ratio:.3g} times as large, {against}", has_cause=True
            )
        text = f"the update of {path} is off by {miss / size:.2g} of its size, {against}"
        return Fault(text, "state", error)

    def _verdict_on_gradient(self, step: Implementation) -> Verdict:
        """Steps that agree may share a wrong rule, so the loss inside is checked like any other."""
        if step.name not in self._gradients:
            self._gradients[step.name] = self._judge_around_surrogates(
                loss_inside(self._adapter, step)
            )
        return self._gradients[step.name]

    def _judge_around_surrogates(self, loss: Implementation) -> Verdict:
        surrogates = None
        if self._surrogates:
            with suppress(UnsupportedError):  # it asks for no gradient
                surrogates = Surrogates(self._surrogates, self._adapter, loss, self._point)
        if not (surrogates and surrogates.names):
            return self._judge_gradient(loss)
        with surrogates.standing_in(self._adapter):
            return replace(self._judge_gradient(loss), notes=[surrogates.note])

    def _judge_gradient(self, loss: Implementation) -> Verdict:
        adapter, point, outcome = self._adapter, self._point, None
        try:
            function = ReferenceFunction(adapter, loss, point)
            reference = Reference(
                function, OPERATORS["gradient"], point, lambda: None, self._budget_s
            )
            outcome = function.derivative(point.widened(), "gradient")
        except MemoryError:
            raise
        except Exception:  # noqa: BLE001 - it takes its gradient in some other way, or has none
            pass
        if outcome is None:
            return Verdict(doubts=["its gradient was not found, so only its new state is compared"])
        verdict = reference.judge(outcome, 0, Tolerances("float32"))
        if not verdict.fault:
            flat = "its loss does not depend on wrt, so its gradient is not checked"
            doubts = reasons.doubts_of([verdict]) + [flat] * bool(verdict.flat)
            return Verdict(
                has_unjudged_rule=verdict.has_unjudged_rule, notes=verdict.notes, doubts=doubts
            )
        wide = point.widened()
        signature = make_operation(adapter, loss, wide, "value").signature
        rules = "".join(suspects.of_variant(adapter, signature, wide).rules[: reasons.MAX_NAMED])
        remedy = ""
        if rules:
            remedy = f". Fix the hand-written derivative{rules}. {reasons.IF_ON_PURPOSE}"
        fault = Fault(f"inside the step, {verdict.fault.text}{remedy}", has_cause=True)
        return Verdict(fault, error=verdict.error)


def _drifts(sums: Mapping[str, step_drift.Sums]) -> dict[str, Drift]:
    """The whole comes first. An optimiser's state has other units, so it is no part of that."""
    moved = {path: each for path, each in sums.items() if each.update}
    parameters = [each for path, each in moved.items() if not _is_optimisers(path)]
    whole = {WHOLE_UPDATE: step_drift.drift_of_whole(parameters)} if parameters else {}
    return whole | {path: step_drift.drift_of_array(each) for path, each in moved.items()}


def _drift_text(path: str, drift: Drift, tolerance: float) -> str:
    if drift.is_biased(tolerance):
        how = f"about {1 + drift.bias:.3g} times as large"
    else:
        how = f"off by {drift.error:.2g} of its size"
    return f"the update of {path} is {how}, against the problem's own step"


def _is_optimisers(path: str) -> bool:
    """Another optimiser may keep other state, and yet take the same step."""
    return path.startswith("the ") and not path.startswith(RESULT)


def _origin(path: str, array: NumpyArray, inputs: State) -> NumpyArray:
    """The input that it is the new value of, or zeros if it is nearer to those."""
    if path in inputs and inputs[path].shape == array.shape:
        return inputs[path]
    zeros = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    found = _nearest(array, {**inputs, "": zeros})
    return zeros if found is None else found


def _counterpart(path: str, true: NumpyArray, claimed: State) -> NumpyArray | None:
    """A variant may return what the definition updates in place, or nest it otherwise."""
    own = claimed.get(path)
    returned = {key: it for key, it in claimed.items() if own is None or key.startswith(RESULT)}
    other = None if _is_optimisers(path) else _nearest(true, returned)
    found = [each for each in (own, other) if each is not None and each.shape == true.shape]
    return min(found, key=lambda each: _distance(each, true), default=None)


def _nearest(array: NumpyArray, among: State) -> NumpyArray | None:
    stride = 1 + array.size // SAMPLE
    alike = [each for each in among.values() if each.shape == array.shape]
    return min(
        alike, key=lambda it: _distance(it.flat[::stride], array.flat[::stride]), default=None
    )


def _distance(one: NumpyArray, other: NumpyArray | int) -> float:
    """Over the entries that are finite in both, as a mask may hold infinities."""
    with np.errstate(invalid="ignore"):
        return norm(np.nan_to_num(one - other, nan=0.0, posinf=0.0, neginf=0.0))


def _has_new_non_finite(array: NumpyArray, before: NumpyArray) -> bool:
    return bool((~np.isfinite(array) & np.isfinite(before)).any())
