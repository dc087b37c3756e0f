"""Makes a race's inputs and their reference, once, and leaves them in a file for its cells."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gradmark.backends.adapter import Adapter, UnsupportedError
from gradmark.backends.catalogue import references_for
from gradmark.backends.settings import Settings
from gradmark.checking.check_points import CheckPointMaker
from gradmark.checking.reference_function import ReferenceFunction
from gradmark.errors import CellError
from gradmark.problems.definition import Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import real_size
from gradmark.problems.loading import load_problems
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.reports.text.units import bytes_text
from gradmark.source_lines import at_users_line
from gradmark.worker import pickle_files
from gradmark.worker.framework import start_adapter
from gradmark.worker.inputs import InputSet, for_calls, least_cost
from gradmark.worker.messages import MakeReference, ReferenceFacts, ReferenceSpec


def make(request: MakeReference) -> ReferenceFacts | str:
    spec, it, seed = request.spec, request.spec.identity, request.seed
    adapter, problem = _load(spec)
    params, is_workload = real_parameters(problem, it.params), OPERATORS[it.op].is_workload
    operator = OPERATORS[OPERATORS[it.op].called]
    inputs = InputSet.make_or_load(problem, params, seed, request.inputs_path, keep=is_workload)
    timed = for_calls(problem, inputs.point, it.dtype)
    with _at_the_definition(problem):
        function, shape = _reference_function(adapter, problem, timed)
        _require_fitting(operator, shape)
    timed = timed.seeded(operator, shape, seed)
    if refusal := _why_too_large(operator, timed, it.dtype, request.max_result_bytes):
        return refusal
    other = inputs.reseeded(problem, params, seed + 1)
    other = other and for_calls(problem, other, it.dtype).seeded(operator, shape, seed + 1)
    with _at_the_definition(problem):
        maker = CheckPointMaker(function, spec.budget_s, operator, request.for_estimates)
        pickle_files.save(spec.path, maker.make(timed, other))
    return ReferenceFacts(
        digest=(inputs.point.cast(it.dtype) if is_workload else timed).digest(),
        notes=list(dict.fromkeys([*inputs.notes, *function.notes])),
        cost=least_cost(problem, timed) if it.op == "gradient" else None,
    )


def make_for_last_call(spec: ReferenceSpec) -> None:
    (adapter, problem), point = _load(spec), pickle_files.load(spec.path)
    function, _ = _reference_function(adapter, problem, point)
    maker = CheckPointMaker(function, spec.budget_s, OPERATORS["gradient"], for_estimates=False)
    pickle_files.save(spec.path, maker.make(point, None))


def _load(spec: ReferenceSpec) -> tuple[Adapter, Problem]:
    """The adapter first, so that what the user's file makes as it is imported is float64 too."""
    adapter = start_adapter(Settings(references_for(spec.using)[0], reference=True))
    return adapter, load_problems(spec.source)[spec.identity.problem]


@contextmanager
def _at_the_definition(problem: Problem) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        where = at_users_line(problem.definition.place)
        raise CellError(error.status, error.reason + where) from error


def _reference_function(
    first: Adapter, problem: Problem, point: InputValues
) -> tuple[ReferenceFunction, tuple[int, ...]]:
    """On the plainest backend that can run the function, and the shape of its value."""
    refusals = []
    for backend in references_for(problem.definition.using):
        try:
            started = backend == first.settings.backend
            adapter = first if started else start_adapter(Settings(backend, reference=True))
        except CellError:
            continue
        function = ReferenceFunction(adapter, problem.definition, point)
        try:
            return function, function.value(point.cast("float64")).shape
        except (UnsupportedError, NotImplementedError) as error:
            refusals.append(error)
    raise refusals[-1]


def _require_fitting(operator: Operator, shape: tuple[int, ...]) -> None:
    if operator.needs_scalar and math.prod(shape) != 1:
        raise CellError(
            "error",
            f"the loss has shape {shape}, and must be a scalar: return its sum or mean, "
            f"or use --op jacobian, jvp or vjp",
        )
    if not math.prod(shape):
        raise CellError("error", f"the value has shape {shape}: return at least one number")


def _why_too_large(operator: Operator, point: InputValues, dtype: str, limit: int) -> str | None:
    columns = sum(map(real_size, point.variables))
    rows = columns if operator.order == 2 else math.prod(point.output_shape)
    if not operator.is_matrix or (size := rows * columns * np.dtype(dtype).itemsize) <= limit:
        return None
    return (
        f"the {operator.noun} would hold {rows:,} × {columns:,} numbers, {bytes_text(size)}, "
        f"and --max-memory leaves room for {bytes_text(limit)}: use --op {operator.instead}, "
        f"which never forms it"
    )
