"""Makes a race's inputs and their reference, once, and leaves them in a file for its cells."""

import math
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, Settings, UnsupportedError
from gradmark.backends.catalogue import references_for
from gradmark.checking.oracle import Oracle
from gradmark.checking.probes import Prober
from gradmark.errors import CellError
from gradmark.problems.definition import Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import real_size
from gradmark.problems.loading import load_problems
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.source_lines import at_users_line
from gradmark.worker import parcels
from gradmark.worker.faults import start_adapter
from gradmark.worker.inputs import Made, for_calls, least_cost


def make_reference(
    source: str,
    name: str,
    using: str | None,
    params: dict[str, Any],
    op: str,
    dtype: str,
    seed: int,
    estimates: bool,
    seconds: float,
    largest_result: int,
    path: str,
    inputs_path: str,
) -> dict[str, Any]:
    # First, so that what the user's file makes as it is imported is float64 too.
    adapter = start_adapter(Settings(references_for(using)[0], reference=True))
    problem = load_problems(source)[name]
    params, is_workload = real_parameters(problem, params), OPERATORS[op].is_workload
    operator = OPERATORS[OPERATORS[op].called]
    made = Made.once(problem, params, seed, inputs_path, keep=is_workload)
    timed = for_calls(problem, made.point, dtype)
    try:
        oracle, shape = _oracle(adapter, problem, timed)
        _require_fitting(operator, shape)
        timed = timed.seeded(operator, shape, seed)
        matrix = _matrix_shape(operator, timed)
        if matrix and math.prod(matrix) * np.dtype(dtype).itemsize > largest_result:
            return {"too_large": matrix}
        other = made.reseeded(problem, params, seed + 1)
        other = other and for_calls(problem, other, dtype).seeded(operator, shape, seed + 1)
        parcels.leave(path, Prober(oracle, seconds, operator, estimates).probes(timed, other))
    except CellError as error:
        raise CellError(
            error.status, error.reason + at_users_line(problem.definition.place)
        ) from error
    return {
        "digest": (made.point.cast(dtype) if is_workload else timed).digest(),
        "notes": list(dict.fromkeys([*made.notes, *oracle.notes])),
        "cost": least_cost(problem, timed) if op == "gradient" else None,
    }


def probe(source: str, name: str, using: str | None, seconds: float, path: str) -> None:
    """Put the gradient's reference in the place of the point that lies at `path`."""
    adapter = start_adapter(Settings(references_for(using)[0], reference=True))
    problem, point = load_problems(source)[name], parcels.fetch(path)
    prober = Prober(_oracle(adapter, problem, point)[0], seconds, OPERATORS["gradient"], False)
    parcels.leave(path, prober.probes(point, None))


def _oracle(first: Adapter, problem: Problem, point: InputValues) -> tuple[Oracle, tuple[int, ...]]:
    """On the plainest backend that can run the function, and the shape of its value."""
    refusals = []
    for backend in references_for(problem.definition.using):
        try:
            started = backend == first.settings.backend
            adapter = first if started else start_adapter(Settings(backend, reference=True))
        except CellError:
            continue
        oracle = Oracle(adapter, problem.definition, point)
        try:
            return oracle, oracle.value(point.cast("float64")).shape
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


def _matrix_shape(operator: Operator, point: InputValues) -> tuple[int, int] | None:
    columns = sum(map(real_size, point.variables))
    rows = columns if operator.order == 2 else math.prod(point.output_shape)
    return (rows, columns) if operator.is_matrix else None
