"""Makes a race's inputs and their reference, once, and leaves them in a file for its cells."""

import pickle
import warnings
from pathlib import Path
from typing import Any

from gradmark.backends.adapter import Settings, load_adapter
from gradmark.backends.catalogue import REFERENCE
from gradmark.backends.operators import MalformedResultError, Value
from gradmark.checking.probes import Evaluate, Probe, Prober
from gradmark.errors import CellError, UsageError
from gradmark.problems.definition import Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.errors import ProblemError
from gradmark.problems.loading import load_problems
from gradmark.problems.point import Point
from gradmark.worker.faults import explain


def make_reference(
    source: str,
    name: str,
    params: dict[str, Any],
    op: str,
    dtype: str,
    seed: int,
    estimates: bool,
    seconds: float,
    path: str,
) -> dict[str, Any]:
    problem = load_problems(source)[name]
    params = real_parameters(problem, params)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            timed = Point.make(problem, params, seed, dtype)
        except ProblemError as error:
            raise UsageError(f"{name}: {explain(error)}") from error
    prober = Prober(_evaluator(problem, timed), seconds, op != "value", estimates)
    probes = prober.probes(timed, _reseeded(problem, params, seed + 1, dtype))
    with Path(path).open("wb") as file:
        _dump(probes, file)
    notes = [str(each.message) for each in caught if each.category is UserWarning]
    return {"digest": timed.digest(), "notes": list(dict.fromkeys(notes))}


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


def _reseeded(problem: Problem, params: dict[str, Any], seed: int, dtype: str) -> Point | None:
    try:
        return Point.make(problem, params, seed, dtype)
    except Exception:  # noqa: BLE001 - nobody asked for this seed; the timed point is nudged instead
        return None


def _evaluator(problem: Problem, point: Point) -> Evaluate:
    operation = Value(load_adapter(Settings(REFERENCE)), problem.definition, point)

    def evaluate(at: Point) -> float:
        try:
            value = operation.read(operation.bind(operation.signature.put(at))()).value
        except MalformedResultError as error:
            raise CellError("error", f"{error}: the loss must return one number") from error
        if value.size != 1:
            raise CellError(
                "error",
                f"the loss has shape {value.shape}, and must be one number: "
                f"return its xp.sum or xp.mean",
            )
        return float(value.item())

    return evaluate
