"""Makes a race's inputs and their reference, once, and leaves them in a file for its cells."""

import math
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, Settings, UnsupportedError
from gradmark.backends.catalogue import references_for
from gradmark.checking.oracle import Oracle
from gradmark.checking.probes import Probe, Prober
from gradmark.errors import CellError, UsageError
from gradmark.locating import at_users_line
from gradmark.problems.definition import Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.errors import ProblemError
from gradmark.problems.loading import load_problems, seed_globals
from gradmark.problems.operators import OPERATORS, Operator
from gradmark.problems.point import Point
from gradmark.problems.vectors import real_size
from gradmark.worker.faults import explain, start_adapter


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
) -> dict[str, Any]:
    # First, so that what the user's file makes as it is imported is float64 too.
    adapter = start_adapter(Settings(references_for(using)[0], reference=True))
    problem = load_problems(source)[name]
    params = real_parameters(problem, params)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            timed = _point(problem, params, seed, dtype)
        except ProblemError as error:
            place = problem.definition.place if "wrt" in str(error) else []
            raise UsageError(f"{name}: {explain(error, place)}") from error
    operator = OPERATORS[op]
    try:
        oracle, shape = _oracle(adapter, problem, timed)
        _require_fitting(operator, shape)
        timed = timed.seeded(operator, shape, seed)
        if (numbers := _matrix_shape(operator, timed)) and math.prod(numbers) * np.dtype(
            dtype
        ).itemsize > largest_result:
            return {"too_large": numbers}
        reseeded = _reseeded(problem, params, seed + 1, dtype)
        reseeded = reseeded and reseeded.seeded(operator, shape, seed + 1)
        probes = Prober(oracle, seconds, operator, estimates).probes(timed, reseeded)
    except CellError as error:
        raise CellError(
            error.status, error.reason + at_users_line(problem.definition.place)
        ) from error
    with Path(path).open("wb") as file:
        _dump(probes, file)
    notes = [str(each.message) for each in caught if each.category is UserWarning]
    notes += oracle.notes
    return {"digest": timed.digest(), "notes": list(dict.fromkeys(notes))}


def _oracle(first: Adapter, problem: Problem, point: Point) -> tuple[Oracle, tuple[int, ...]]:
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


def _matrix_shape(operator: Operator, point: Point) -> tuple[int, int] | None:
    columns = sum(map(real_size, point.variables))
    rows = columns if operator.order == 2 else math.prod(point.output_shape)
    return (rows, columns) if operator.is_matrix else None


def load_probes(path: str) -> list[Probe]:
    """Only ever a file that this run's referee wrote, in this run's private folder."""
    with Path(path).open("rb") as file:
        probes: list[Probe] = pickle.load(file)
    return probes


def _dump(probes: list[Probe], file: Any) -> None:
    try:
        from cloudpickle import dump  # a static input may be a lambda
    except ImportError:  # another interpreter need not have it
        from pickle import dump
    dump(probes, file, protocol=5)


def _point(problem: Problem, params: dict[str, Any], seed: int, dtype: str) -> Point:
    seed_globals(seed)
    return Point.make(problem, params, seed, dtype)


def _reseeded(problem: Problem, params: dict[str, Any], seed: int, dtype: str) -> Point | None:
    try:
        return _point(problem, params, seed, dtype)
    except Exception:  # noqa: BLE001 - nobody asked for this seed; the timed point is nudged instead
        return None
