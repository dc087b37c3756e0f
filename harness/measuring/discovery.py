"""Asking a worker which problems `--problem` names, and what it will run them with."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gradmark.backends.environments.packages import requirement_names
from gradmark.backends.traits import Backend
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError, LoadError, MissingError, UsageError, unknown
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.backend_names import selected_backends
from gradmark.plan.selection import Selection
from gradmark.problems.catalogue import BUILT_IN, SUITES
from gradmark.problems.description import Description
from gradmark.problems.pickling import is_pickled
from gradmark.processes import machine
from gradmark.processes.environment import WorkerEnvironment
from gradmark.processes.launcher import WorkerSpec
from gradmark.processes.pool import WorkerPool
from gradmark.protocol import R, Request
from gradmark.worker.messages import DescribeProblems, ListLibraries, ListSourceFiles


def discover(
    pool: WorkerPool,
    environment: WorkerEnvironment,
    names: Sequence[str],
    backends: Sequence[Backend] = (),
) -> list[Description]:
    """`names` are built-in names, a suite's, `FILE.py` or `FILE.py:NAME`.

    If the `backends` that will run them are of one framework, a file need not import it again.
    """
    backends = [each for each in backends if not environment.installation_of(each.family).lack]
    one_framework = len({backend.family.name for backend in backends}) == 1
    plainest = min(backends, key=lambda each: len(each.preload)) if one_framework else None
    found: dict[str, Description] = {}
    for name in [each for given in names for each in SUITES.get(given, [given])]:
        source, wanted = _split_name(name, environment.folder)
        spec = WorkerSpec(environment, None if source in BUILT_IN else plainest)
        try:
            described = _ask(pool, spec, DescribeProblems(source))
        except CellError as error:
            raise LoadError(Diagnostic("cannot-load", file=source, cause=error.cause)) from None
        problems = {each.name: each for each in described}
        if wanted is not None and wanted not in problems:
            raise unknown(f"problem in {source},", wanted, problems, MissingError)
        for problem in problems.values() if wanted is None else [problems[wanted]]:
            other = found.setdefault(problem.name, problem)
            if len({(environment.folder / each).resolve() for each in (other.source, source)}) > 1:
                raise UsageError(
                    f"{other.source} and {source} both have a problem named {problem.name!r}: "
                    f"rename one with name=, or pick problems with FILE.py:NAME"
                )
    return list(found.values())


def environment_record(
    pool: WorkerPool, environment: WorkerEnvironment, selection: Selection
) -> dict[str, Any]:
    """The record's line on the machine, the libraries and the settings."""
    try:
        libraries = _ask(pool, WorkerSpec(environment), ListLibraries())
    except CellError as error:
        unfit = Diagnostic("unfit-interpreter", python=str(environment.python), cause=error.cause)
        raise LoadError(unfit) from None
    versions = dict(libraries.versions)
    for backend in {it.family.name: it for it in selected_backends(selection.backends)}.values():
        versions |= _own_versions(pool, WorkerSpec(environment, backend), libraries.versions)
    variables = environment.variables(pool.scratch / "unused")
    facts = asdict(replace(libraries, versions=versions))
    return machine.environment(facts, variables, environment.env, selection.devices)


def environment_records(
    pool: WorkerPool, environments: Sequence[WorkerEnvironment], selection: Selection
) -> list[dict[str, Any]]:
    with pool.threads(len(environments)) as threads:
        return list(threads.map(lambda it: environment_record(pool, it, selection), environments))


def _own_versions(pool: WorkerPool, spec: WorkerSpec, usual: Mapping[str, str]) -> dict[str, str]:
    """Of a family's `packages`, and of each library that its workers have in another version."""
    assert spec.backend
    family = spec.backend.family
    if not family.packages or spec.environment.installation_of(family).lack:
        return {}
    own = tuple(requirement_names(family.packages))
    try:
        found = _ask(pool, spec, ListLibraries(own)).versions
    except CellError:  # its cells will meet the same fault, and say what it is
        return {}
    return {
        name if name in own and name not in usual else f"{name} for {family.name}": version
        for name, version in found.items()
        if usual.get(name) != version
    }


def _split_name(name: str, folder: Path) -> tuple[str, str | None]:
    """The source, and the one problem that is wanted of it."""
    if name in BUILT_IN or is_pickled(name):
        return name, None
    file, _, wanted = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not file.endswith(".py"):
        raise unknown("problem", name, [*BUILT_IN, *SUITES, "FILE.py", "FILE.py:NAME"])
    path = folder / file
    if not path.is_file():
        beside = [str(Path(file).with_name(each.name)) for each in sorted(path.parent.glob("*.py"))]
        raise unknown("file", file, beside[:20], MissingError)
    return file, wanted or None


def _ask(pool: WorkerPool, spec: WorkerSpec, request: Request[R]) -> R:
    timeout_s = pool.limits.timeout_s + MeasureConfig.loading_s
    with pool.helper_worker(spec, capped=False) as worker:
        reply = worker.ask_by(pool.deadline, request, timeout_s)
        pool.sources.add(worker.ask(ListSourceFiles(), MeasureConfig.loading_s))
        return reply
