"""An operation at its inputs: the callable that is timed, and the checks made of that very one."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradmark.backends.adapter import Call, MalformedResultError
from gradmark.backends.operators.operation import Operation, Outcome
from gradmark.backends.tracing import Locate, Watcher
from gradmark.checking.differences import rms
from gradmark.checking.judge import Judgement, judge
from gradmark.checking.probes import Probe, summed_up
from gradmark.problems.inputs.values import InputValues
from gradmark.worker import timing

MEMO_TRIALS = 3
MEMO_SPEED_UP = 20
MEMO_LEAST_S = 100e-6


@dataclass
class Findings:
    value: float | None = None
    derivative_norm: float | None = None
    rel_error: float | None = None
    fault: str | None = None
    may_be_round_off: bool = False
    not_finite: bool = False  # the derivative, at the timed inputs
    other_value: bool = False  # at the timed inputs
    notes: list[str] = field(default_factory=list)


class Subject:
    def __init__(self, operation: Operation, point: InputValues) -> None:
        self.operation = operation
        self._dtype = operation.adapter.settings.dtype
        self._point = point.cast(self._dtype)
        self.rebind()

    def rebind(self) -> None:
        self._arguments = self.operation.signature.put(self._point)
        started = time.perf_counter()
        self.call = self.bind()
        self.binding_s = time.perf_counter() - started

    def bind(self) -> Call:
        return self.operation.bind(self._arguments)

    def share_of_the_time(self) -> float:
        """What a call takes, as a share of what the whole would."""
        share, once = self.operation.share, self.operation.shared_part(self._arguments)
        if share == 1 or once is None:
            return share
        part = timing.calibrate(self.call)
        fixed = min(timing.calibrate(once), 0.95 * part)  # noise must not make the passes free
        return part / (fixed + (part - fixed) / share)

    def watch(self, see: Watcher, locate: Locate) -> None:
        """Show each operation of the gradient of the value's sum."""
        adapter, objective = self.operation.adapter, self.operation.signature.objective()
        arguments = self._arguments.variables, self._arguments.constants
        adapter.watch(lambda *given: adapter.xp.sum(objective(*given)), arguments, see, locate)

    def check(self, probes: list[Probe]) -> Findings:
        timed, *others = probes
        self._reset_state(timed.point)
        first, judgement = self._try(timed)
        findings = _findings(first, judgement, whole=self.operation.share == 1)
        judgements = [judgement]
        for probe in others:
            if findings.fault and not findings.may_be_round_off:
                break
            self._move_to(probe.point)
            outcome, judgement = self._try(probe)
            judgements.append(judgement)
            if _repeats(first, outcome) and (judgement.fault or self._differ(first, timed, probe)):
                judgement = Judgement("it gives the same answer: do not cache it or bake it in")
            if judgement.fault:
                findings.fault = f"at other inputs of the same shapes, {judgement.fault}"
                findings.rel_error = judgement.error
                findings.may_be_round_off = _is_small(judgement)
        if others:
            self._move_to(timed.point)
        findings.notes += _doubts(judgements, timed)
        return findings

    def remembers(self, timed: InputValues) -> bool:
        """Whether new inputs take far longer than repeated ones, as they do behind a memo."""
        try:
            for trial in range(1, MEMO_TRIALS + 1):
                shrunk = [array * (1 - trial * 1e-4) for array in timed.variables]
                self._move_to(timed.with_variables(shrunk))
                new, repeated = self._cpu_seconds(), self._cpu_seconds()
                if new < max(MEMO_LEAST_S, MEMO_SPEED_UP * repeated) or not repeated:
                    return False
            return True
        except (ArithmeticError, AssertionError, ValueError):  # those inputs are off its domain
            return False
        finally:
            self._move_to(timed)

    def _try(self, probe: Probe) -> tuple[Outcome, Judgement]:
        changed = self._changed(probe.point)  # by an earlier call, which this one might undo
        try:
            outcome = self.operation.read(self.call())
        except MalformedResultError as error:
            return Outcome(None), Judgement(str(error))
        if changed or self._changed(probe.point):
            return outcome, Judgement("it changes its inputs: work on a copy")
        return outcome, judge(outcome, probe, self._dtype, partial=self.operation.share < 1)

    def _changed(self, original: InputValues) -> bool:
        return self.operation.signature.changed(self._arguments, original)

    def _move_to(self, point: InputValues) -> None:
        """In place, so that an answer cached by an array's address is seen to be stale."""
        for ours, theirs in zip(self._point.arrays, point.arrays, strict=True):
            ours[...] = theirs
        self.rebind()

    def _reset_state(self, original: InputValues) -> None:
        """A network's buffers move with every call, and the reference saw them as they began."""
        for name in (network.state_name for network in original.networks.values()):
            for key, array in original.inputs[name].items():
                self._point.inputs[name][key][...] = array

    def _differ(self, outcome: Outcome, one: Probe, other: Probe) -> bool:
        if outcome.value is None:  # a derivative alone may well be the same
            return False
        visible = 100 * float(np.finfo(self._dtype).eps)
        return rms(one.value - other.value) > visible * rms(one.value) + visible * _size(one)

    def _cpu_seconds(self) -> float:
        started = time.process_time()
        self.call()
        return time.process_time() - started


def _size(probe: Probe) -> float:
    return probe.slopes.size if probe.slopes else 0.0


def _repeats(one: Outcome, other: Outcome) -> bool:
    def parts(outcome: Outcome) -> list[Any]:
        return [outcome.value, *(outcome.derivative or [])]

    return all(map(np.array_equal, parts(one), parts(other)))


def _is_small(judgement: Judgement) -> bool:
    return judgement.fault is not None and judgement.error is not None and judgement.error < 0.01


def _findings(outcome: Outcome, judgement: Judgement, whole: bool) -> Findings:
    findings = Findings(rel_error=judgement.error, fault=judgement.fault)
    findings.may_be_round_off, findings.other_value = _is_small(judgement), judgement.of_value
    if outcome.value is not None and outcome.value.dtype.kind != "c":
        findings.value = summed_up(outcome.value.astype(float))
    findings.not_finite = not all(np.isfinite(array).all() for array in outcome.derivative or [])
    if outcome.derivative and whole:
        arrays = (array.astype(np.result_type(array, float)) for array in outcome.derivative)
        findings.derivative_norm = math.hypot(*(rms(each) * each.size**0.5 for each in arrays))
    return findings


def _doubts(judgements: list[Judgement], timed: Probe) -> list[str]:
    notes = list(dict.fromkeys(each.note for each in judgements if each.note))
    why = "finite differences cannot decide (a kink, an edge of the domain, chaos or round-off)"
    if timed.slopes and timed.slopes.flat and not judgements[0].decided:
        noun = timed.question.operator.noun
        notes.append(f"the {noun} at the timed inputs is zero, or too small for differences to see")
    elif not any(each.decided for each in judgements):
        notes.append(f"only the value is checked: {why}")
    elif not judgements[0].decided:
        notes.append(f"the derivative is checked at other inputs: at the timed ones, {why}")
    return notes
