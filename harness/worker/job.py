"""A problem's workload: one whole job, and what it returns."""

import contextlib
import math
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Call
from gradmark.backends.operators.arguments import wanted_inputs
from gradmark.problems.definition import Implementation, Problem
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.loading import seed_globals
from gradmark.results.record.details import Artifact
from gradmark.worker.gradients import Gradients

LARGEST_ARRAY = 32 << 20
METERED_S = 3.0


class _EnoughError(BaseException):
    """Ends a job whose memory has been metered for long enough, whatever it catches."""


class Job:
    def __init__(self, problem: Problem, gradients: Gradients) -> None:
        self._problem, self.gradients = problem, gradients
        self._adapter = gradients.adapter
        self.metered_whole = True

    def run(self) -> dict[str, Any]:
        """Returns its ledger's summary."""
        job, ledger = self._bind(self.gradients.checked), self.gradients.ledger
        ledger.resume()
        self._result = self._adapter.wait(job())
        ledger.pause()
        return ledger.summary()

    def again(self) -> Call:
        """For the memory meter, which is slow: it stops a long job early."""
        deadline = time.monotonic() + METERED_S

        def until_enough(**given: Any) -> Any:
            if time.monotonic() > deadline and self.gradients.ledger.calls:
                raise _EnoughError
            return self.gradients.unchecked(**given)

        job = self._bind(until_enough)

        def metered() -> None:
            self.metered_whole = False
            with contextlib.suppress(_EnoughError):
                self._adapter.wait(job())
                self.metered_whole = True

        return metered

    def _bind(self, value_and_grad: Any) -> Call:
        workload = self._problem.hooks["workload"]
        seed_globals(0)
        offered = self.gradients.start() | {"value_and_grad": value_and_grad}
        wanted = wanted_inputs(workload, replace(self.gradients.point, inputs=offered))
        return partial(workload.function, self._adapter.xp, **{n: offered[n] for n in wanted})

    def outputs(self) -> dict[str, Any]:
        """The numbers and the arrays that the job returned, with those of its score."""
        point = self.gradients.point
        found = self._as_arrays(self._problem.hooks["workload"], self._result)
        if score := self._problem.hooks.get("score"):
            offered = replace(point, inputs=point.inputs | found)
            given = {name: offered.inputs[name] for name in wanted_inputs(score, offered)}
            found |= self._as_arrays(score, score.function(**given))
        outputs, arrays, notes = {}, {}, []
        for name, value in found.items():
            if value.shape == () and value.dtype.kind in "fiub":
                outputs[name] = value.item() + 0
                notes += [f"its output {name} is {value}"] * (not np.isfinite(value))
            elif value.dtype.kind in "fciubU" and value.nbytes <= LARGEST_ARRAY:
                arrays[name] = asdict(Artifact.of(value))
            else:
                notes.append(f"its output {name} is not stored: it is over 32 MiB, or no array")
        finite = {name: number for name, number in outputs.items() if math.isfinite(number)}
        return {"outputs": finite, "arrays": arrays, "notes": notes}

    def _as_arrays(self, hook: Implementation, result: Any) -> dict[str, NumpyArray]:
        if not isinstance(result, dict):
            raise ProblemError(
                f"{hook.name} returned a {type(result).__name__}: return a dict of numbers "
                f"and arrays"
            )

        def as_array(value: Any) -> NumpyArray:
            try:
                return np.asarray(trees.map_leaves(self.gradients.on_host, value))
            except ValueError:  # ragged
                return np.empty(0, object)

        return {str(name): as_array(value) for name, value in result.items() if value is not None}
