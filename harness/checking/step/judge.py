"""Gives the verdict on the state that a cell's step leaves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.findings import Findings, run_probes
from gradmark.checking.step import probes
from gradmark.checking.step.inner_gradient import judge_inner_gradient
from gradmark.checking.step.subject import NewState
from gradmark.checking.step.true_step import TrueStep
from gradmark.checking.tolerances import Tolerances
from gradmark.checking.verdict import Verdict
from gradmark.problems.definition import Implementation


class StepJudge:
    """What it finds of a step's code is kept, for all the cells that run that code."""

    def __init__(self, true: TrueStep, surrogates: Sequence[Any]) -> None:
        self.true, self._surrogates = true, surrogates
        self._gradients: dict[str, Verdict] = {}
        self._in_float64: dict[tuple[str, float | None], Findings] = {}

    def judge(self, outcome: Outcome, tolerances: Tolerances, step: Implementation) -> Verdict:
        definition = self.true.definition
        if (step.kind, step.using) != ("variant", definition.using):  # the reference cannot run it
            step = definition
        state = NewState(
            outcome.state or {},
            self.true,
            tolerances,
            judge_gradient=partial(self._judge_gradient, step),
            judge_in_float64=partial(self._judge_in_float64, step, tolerances.given),
        )
        verdict = Verdict.of(run_probes(probes.STEP, state))
        return replace(verdict, has_unjudged_rule=self._judge_gradient(step).has_unjudged_rule)

    def _judge_gradient(self, step: Implementation) -> Verdict:
        if step.name not in self._gradients:
            adapter, inputs = self.true.adapter, self.true.inputs
            self._gradients[step.name] = judge_inner_gradient(
                adapter, step, inputs, self._surrogates
            )
        return self._gradients[step.name]

    def _judge_in_float64(self, step: Implementation, given: float | None) -> Findings:
        if step.name == self.true.definition.name:
            return Findings()
        key = step.name, given
        if key not in self._in_float64:
            self._in_float64[key] = Findings()
            if state := self.true.state_after(step):
                # Its constants may still be of float32.
                new = NewState(state, self.true, Tolerances("float32", given))
                self._in_float64[key] = run_probes(probes.STATE_ALONE, new)
        return self._in_float64[key]
