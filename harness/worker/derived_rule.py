"""The worker's side of `bench derive`: writing a rule's file, and adding it to its problem."""

import functools
import inspect
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.arguments import wanted_inputs
from gradmark.problems.definition import Implementation, Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.frameworks import with_inferred_frameworks
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import is_float
from gradmark.problems.loading import load_described, load_problems
from gradmark.worker.inputs import InputSet, for_calls
from gradmark.worker.messages import DERIVED, FindOwnDtype, WriteRule


def own_dtype(request: FindOwnDtype) -> str:
    """The widest among the function's floats, but at least float32."""
    it, problem = request.identity, load_described(request.problem)
    params = real_parameters(problem, it.params)
    point = InputSet.make_or_load(problem, params, request.seed, request.path).point
    implementation, floats = problem.implementation(it.variant), point.variables
    # Without x64, JAX itself would narrow the data.
    if implementation.using != "jax" or sys.modules["jax"].config.jax_enable_x64:
        taken = [point.inputs[name] for name in wanted_inputs(implementation, point)]
        floats += filter(is_float, trees.leaves(taken))
    # A single number may have been Python's own, which takes the dtype of the arrays beside it.
    deciding = [each for each in floats if each.ndim] or floats
    return "float64" if any(each.real.dtype.itemsize > 4 for each in deciding) else "float32"


def write_rule(adapter: Adapter, request: WriteRule) -> str:
    from gradmark.backends.fused.deriving import derived_text  # it needs Numba

    it, problem = request.identity, load_described(request.problem)
    params, kept = real_parameters(problem, it.params), request.path.with_suffix(".inputs")
    made = InputSet.make_or_load(problem, params, request.seed, kept)
    point = for_calls(problem, made.point, it.dtype)
    implementation = problem.implementation(it.variant)
    names = [*made.point.inputs]
    text, fixed_lengths = derived_text(adapter, implementation, point, names, request.target)
    request.path.write_text(text, "utf-8")
    return fixed_lengths


def with_rule(source: str, name: str, variant: str, path: str, target: str) -> Problem:
    """The problem with the file's function added, which is imported only where it is called."""
    problem = with_inferred_frameworks(load_problems(source)[name])
    is_rule = target == "numpy"

    @functools.cache
    def imported() -> Any:
        names: dict[str, Any] = {"__name__": "rule"}
        exec(compile(Path(path).read_bytes(), path, "exec"), names)
        return names["value_and_grad" if is_rule else "loss"]

    def derived(**inputs: Any) -> Any:
        return imported()(**inputs)

    arguments = problem.implementation(variant).arguments
    unused = [each for each in problem.wrt if each not in {it.name for it in arguments}]
    first = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY) for each in unused]
    by_name = [
        it if it.kind == it.VAR_KEYWORD else it.replace(kind=it.KEYWORD_ONLY)
        for it in arguments
        if it.kind != it.VAR_POSITIONAL
    ]
    vars(derived)["__signature__"] = inspect.Signature([*first, *by_name])
    added = (
        Implementation(DERIVED, derived, "rule", "numba", "gradient")
        if is_rule
        else Implementation(DERIVED, derived, "variant", target)
    )
    others = [each for each in problem.implementations if each.name != DERIVED]
    return replace(problem, implementations=[*others, added])
