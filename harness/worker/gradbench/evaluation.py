"""Answering `define` and `evaluate`: binding a module's function to a backend, and timing it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.arguments import Signature
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.traits import Backend
from gradmark.backends.types import Call
from gradmark.errors import UsageError, unknown
from gradmark.problems.definition import Function, Implementation, Inputs, Problem
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import OPERATORS
from gradmark.worker.framework import freeze_heap
from gradmark.worker.gradbench.messages import ModuleOutput
from gradmark.worker.gradbench.modules import MODULES, Module

LONG_CALL_NS = 5 * 10**9  # beside such a call, a cold start is too small to repeat it for


@dataclass(frozen=True)
class _Bound:
    call: Call  # it waits for its result
    read: Callable[[Any], list[NumpyArray]]


def define(adapter: Adapter, name: str) -> None:
    """Raises if the backend cannot do the module. A gradient is tried on a tiny input."""
    module = _module(name, adapter.settings.backend)
    if module.is_plain_gradient:
        problem = module.problem
        inputs = problem.inputs(np.random.default_rng(0), **problem.sizes["tiny"])
        point = InputValues(inputs, problem.wrt)
        _timed(adapter, _bind_operator(adapter, problem, "gradient", point).call, 1, 0.0)


def evaluate(adapter: Adapter, name: str, function_name: str, text: bytes) -> ModuleOutput:
    module = _module(name, adapter.settings.backend)
    if (function := module.functions.get(function_name)) is None:
        raise unknown(f"function of {name},", function_name, module.functions)
    try:
        given = module.input.decode(text)
        inputs = given.for_problem()
    except (msgspec.DecodeError, ProblemError) as error:
        raise UsageError(f"the input does not fit {name}: {error}") from None
    if callable(function.computes):
        bound = _bind_function(adapter, function.computes, inputs)
    else:
        point = InputValues(inputs, module.problem.wrt)
        bound = _bind_operator(adapter, module.problem, function.computes, point)
    result, warm_up_ns, runs_ns = _timed(adapter, bound.call, given.min_runs, given.min_seconds)
    arrays = bound.read(result)
    if not all(np.isfinite(array).all() for array in arrays):
        raise UsageError(
            "the result is not finite, which JSON cannot hold: give an input at which nothing "
            "overflows, no cluster is empty, and every loop ends"
        )
    output = msgspec.json.encode(function.to_json(*arrays)).decode()
    return ModuleOutput(output, warm_up_ns, runs_ns, adapter.parts.report.remarks())


def _module(name: str, backend: Backend) -> Module:
    if name not in MODULES:
        raise unknown("module", name, MODULES)
    if not MODULES[name].is_plain_gradient and (backend.mode == "rule" or backend.operators):
        raise UnsupportedError(
            f"{name} needs a Jacobian or a nested derivative, which this tool does not run on "
            f"{backend.name}: use a backend such as jax-reverse"
        )
    return MODULES[name]


def _implementation(problem: Problem, op: str, backend: Backend) -> Implementation:
    if backend.mode != "rule" or (op == "value" and backend.family.has_xp):
        return problem.definition
    for each in problem.implementations:
        if each.op == op and backend.runs(each.using):
            return each
    raise UnsupportedError(
        f"{problem.name} has no hand-written {op} for {backend.name}: use a backend that has AD"
    )


def _bind_operator(adapter: Adapter, problem: Problem, op: str, point: InputValues) -> _Bound:
    """The very call that `bench run` checks and times, with all of its passes."""
    point = point.seeded(OPERATORS[op], (), 0)
    implementation = _implementation(problem, op, adapter.settings.backend)
    operation = make_operation(adapter, implementation, point, op)
    operation.complete()

    def read(result: Any) -> list[Any]:
        outcome = operation.read(result)
        return outcome.derivative or [outcome.value]

    return _Bound(BoundCall(operation, point).call, read)


def _bind_function(adapter: Adapter, function: Function, inputs: Inputs) -> _Bound:
    point = InputValues(inputs, wrt=()).cast(adapter.settings.dtype)
    hook = Implementation("function", partial(function, adapter), "hook", is_portable=True)
    signature = Signature(adapter, hook, point)
    arguments = signature.put(point)
    call = adapter.binder(signature.as_written())(arguments.variables, arguments.constants)
    return _Bound(lambda: adapter.wait(call()), lambda it: [*map(adapter.get, trees.leaves(it))])


def _timed(
    adapter: Adapter, call: Call, min_runs: int, min_seconds: float
) -> tuple[Any, int | None, list[int]]:
    """The last result, and the nanoseconds of the warm-up and of each run."""
    freeze_heap()
    compilations = adapter.compilations()
    result, first_ns = _one_run(call)
    is_run = first_ns > LONG_CALL_NS and adapter.compilations() == compilations
    runs_ns, total_ns = ([first_ns], first_ns) if is_run else ([], 0)
    compilations = adapter.compilations()
    while len(runs_ns) < max(1, min_runs) or total_ns < min_seconds * 1e9:
        del result  # or two results would be held at once
        result, run_ns = _one_run(call)
        runs_ns.append(run_ns)
        total_ns += run_ns
        if adapter.compilations() > compilations:
            raise UnsupportedError(
                "it compiles again in every call, so it has no steady time: use another backend"
            )
    return result, None if is_run else first_ns, runs_ns


def _one_run(call: Call) -> tuple[Any, int]:
    started = time.perf_counter_ns()
    result = call()
    return result, time.perf_counter_ns() - started
