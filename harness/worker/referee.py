"""Makes a race's inputs and their reference, once, and leaves them in a file for its cells."""

import pickle
import warnings
from pathlib import Path
from typing import Any

from gradmark.backends.adapter import Settings
from gradmark.backends.catalogue import reference_for
from gradmark.checking.oracle import Oracle
from gradmark.checking.probes import Probe, Prober
from gradmark.errors import CellError, UsageError
from gradmark.locating import at_users_line
from gradmark.problems.definition import Problem
from gradmark.problems.description import real_parameters
from gradmark.problems.errors import ProblemError
from gradmark.problems.loading import load_problems, seed_globals
from gradmark.problems.point import Point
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
    path: str,
) -> dict[str, Any]:
    # First, so that what the user's file makes as it is imported is float64 too.
    adapter = start_adapter(Settings(reference_for(using), reference=True))
    problem = load_problems(source)[name]
    params = real_parameters(problem, params)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            timed = _point(problem, params, seed, dtype)
        except ProblemError as error:
            place = problem.definition.place if "wrt" in str(error) else []
            raise UsageError(f"{name}: {explain(error, place)}") from error
    prober = Prober(Oracle(adapter, problem.definition, timed), seconds, op != "value", estimates)
    try:
        probes = prober.probes(timed, _reseeded(problem, params, seed + 1, dtype))
    except CellError as error:
        raise CellError(
            error.status, error.reason + at_users_line(problem.definition.place)
        ) from error
    with Path(path).open("wb") as file:
        _dump(probes, file)
    notes = [str(each.message) for each in caught if each.category is UserWarning]
    notes += prober.oracle.notes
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


def _point(problem: Problem, params: dict[str, Any], seed: int, dtype: str) -> Point:
    seed_globals(seed)
    return Point.make(problem, params, seed, dtype)


def _reseeded(problem: Problem, params: dict[str, Any], seed: int, dtype: str) -> Point | None:
    try:
        return _point(problem, params, seed, dtype)
    except Exception:  # noqa: BLE001 - nobody asked for this seed; the timed point is nudged instead
        return None
