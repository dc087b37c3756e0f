"""A problem's inputs. They are made once a run, and kept in a file."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gradmark.backends.operators.arguments import wanted_inputs
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import UsageError
from gradmark.problems.definition import Inputs, Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.errors import ProblemError, WrtError
from gradmark.problems.generators import seed_globals
from gradmark.problems.inputs.values import InputValues
from gradmark.results.record.cell import Identity
from gradmark.worker import pickle_files
from gradmark.worker.faults import explain


@dataclass(frozen=True)
class InputSet:
    point: InputValues  # in the dtypes that its arrays were made with
    notes: list[Diagnostic]

    @classmethod
    def make_or_load(cls, problem: Problem, params: dict[str, Any], seed: int, path: Path) -> Self:
        if path.exists():
            made: Self = pickle_files.load(path)
            return made
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                point = _point(problem, params, seed)
            except ProblemError as error:
                frames = problem.definition.frames if isinstance(error, WrtError) else []
                raise _refusal(problem, explain(error, frames)) from error
        warned = [each.message for each in caught if each.category is UserWarning]
        made = cls(point, [diagnostic_of(each) for each in warned if isinstance(each, Warning)])
        pickle_files.save(path, made)
        return made


def for_calls(problem: Problem, point: InputValues, dtype: str) -> InputValues:
    """Without the inputs that only the workload and its score ask for, which may be large."""
    for_a_call = [hook for role, hook in problem.hooks.items() if role in ("cost", "sparsity")]
    asked = {each.name for hook in problem.hooks.values() for each in hook.arguments}
    for implementation in [*problem.implementations, *for_a_call]:
        if any(each.kind is each.VAR_KEYWORD for each in implementation.arguments):
            return point.cast(dtype)
        asked -= {each.name for each in implementation.arguments}
    return point.without(asked - {*point.wrt, *point.batch}).cast(dtype)


def with_examples(problem: Problem, point: InputValues) -> InputValues:
    """For per-example gradients."""
    point = replace(point, batch=problem.batch)
    try:
        assert point.example_count
        if not set(problem.batch) & set(wanted_inputs(problem.definition, point).values()):
            raise WrtError("batch names no input that the function takes: name its data")
    except WrtError as error:
        raise _refusal(problem, explain(error, problem.definition.frames)) from error
    return point


def inputs_maker(problem: Problem, it: Identity, seed: int) -> Callable[[], Inputs]:
    """For a step, which may need the very objects, as an optimiser and its model."""

    def make() -> Inputs:
        seed_globals(seed)
        return problem.inputs(np.random.default_rng(seed), **real_parameters(problem, it.params))

    return make


def least_cost(problem: Problem, point: InputValues) -> dict[str, float] | None:
    if not (hook := problem.hooks.get("cost")):
        return None
    stated = hook.function(**{name: point.inputs[name] for name in wanted_inputs(hook, point)})
    try:
        cost = {name: float(stated[name]) for name in ("flops", "bytes")}
    except (KeyError, TypeError, ValueError, IndexError):
        cost = {}
    if not (cost and all(0 < each < float("inf") for each in cost.values())):
        raise UsageError(
            f"{problem.name}: {hook.name} must return positive numbers, as "
            f'{{"flops": ..., "bytes": ...}}, not {stated!r:.80}'
        )
    return cost


def _refusal(problem: Problem, cause: Diagnostic) -> UsageError:
    return UsageError(Diagnostic("unusable-inputs", problem=problem.name, cause=cause))


def _point(problem: Problem, params: dict[str, Any], seed: int) -> InputValues:
    seed_globals(seed)
    return InputValues.make(problem, params, seed, None)
