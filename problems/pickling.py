"""Handing a problem that lives in the caller's process, such as a notebook's, to the workers."""

import hashlib
import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from gradmark.problems import reducers
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.definition import Problem
from gradmark.problems.errors import ProblemError

PICKLE_FOLDER = "GRADMARK_SHIPPED"  # names the run's private folder
# In a family's own environment, the folders whose packages come before the caller's.
OVERLAY_PATH = "GRADMARK_OVERLAY_PATH"
_PREFIX = "<python> "


def source_of(problem: Problem) -> str:
    """A built-in's name, if it is that very problem and nothing was added to it."""
    module = sys.modules.get(BUILT_IN.get(problem.name, ""))
    if module and any(problem is it for it in vars(module).values()):
        parts = (*problem.implementations, *problem.hooks.values())
        if all(each.function.__module__ == module.__name__ for each in parts):
            return problem.name
    return _PREFIX + problem.name


def is_pickled(source: str) -> bool:
    return source.startswith(_PREFIX)


def pack(problem: Problem, folder: Path, fingerprints: dict[str, str]) -> None:
    """`fingerprints` are those of the modules that the pickle may name, as the caller has them."""
    try:
        pickled = pickle.dumps(sys.path) + reducers.dumps(problem)
    except Exception as error:
        raise ProblemError(
            f"{problem.name} uses something that cannot be sent to a worker ({error}): "
            f"leave that out, or put the problem in a file"
        ) from error
    path = _path(folder, source_of(problem))
    path.write_bytes(pickled)
    path.with_suffix(".json").write_text(json.dumps(fingerprints))


@contextmanager
def sending_whole(modules: Sequence[ModuleType]) -> Iterator[None]:
    """Within it, what they define is packed as a script's own is, and not only named."""
    import cloudpickle

    already = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in already]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def packed_files(folder: Path) -> dict[str, bytes]:
    """All that was packed into a folder, by file name."""
    return {path.name: path.read_bytes() for path in folder.glob("problem-*")}


def unpack(source: str) -> Problem:
    path = _path(Path(os.environ[PICKLE_FOLDER]), source)
    if not path.exists():
        raise ProblemError("it was defined in a Python process that has ended: run it from there")
    with path.open("rb") as file:
        overlay = filter(None, os.environ.get(OVERLAY_PATH, "").split(os.pathsep))
        sys.path[:] = dict.fromkeys([*overlay, *pickle.load(file), *sys.path])
        problem: Problem = pickle.load(file)
    return problem


def callers_fingerprints(source: str) -> dict[str, str]:
    path = _path(Path(os.environ[PICKLE_FOLDER]), source)
    return dict(json.loads(path.with_suffix(".json").read_text()))


def _path(folder: Path, source: str) -> Path:
    return folder / f"problem-{hashlib.sha256(source.encode()).hexdigest()[:16]}"
