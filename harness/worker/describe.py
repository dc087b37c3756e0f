"""The problems of a source, and the libraries that will run them, as plain data."""

import platform
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata

from gradmark.problems.definition import Problem
from gradmark.problems.description import Description, describe
from gradmark.problems.frameworks import with_inferred_frameworks
from gradmark.problems.loading import load_problems
from gradmark.source_lines import short_place
from gradmark.worker import own_modules
from gradmark.worker.replies import Libraries

LIBRARIES = "numpy scipy jax jaxlib torch autograd numba numba-cuda llvmlite memray".split()


def problems_in(source: str) -> list[Description]:
    problems = load_problems(source).values()
    # A private one is most likely a cache, which a worker should fill itself.
    differing = [name for name in own_modules.differing_globals(source) if "._" not in name]
    return [
        replace(
            describe(with_inferred_frameworks(problem), source),
            places=_places(problem),
            differing_globals=differing,
        )
        for problem in problems
    ]


def _places(problem: Problem) -> dict[str, str]:
    functions = {each.name: each for each in problem.implementations} | problem.hooks
    return {name: short_place(frame) for name, each in functions.items() for frame in each.frames}


def libraries(others: Sequence[str] = ()) -> Libraries:
    versions = {"python": platform.python_version()}
    for name in [*LIBRARIES, *others]:
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return Libraries(sys.executable, versions, _blas())


def _blas() -> str | None:
    """NumPy's BLAS and the kernel that it picked, which can halve a product's speed."""
    try:
        from threadpoolctl import threadpool_info
    except ImportError:  # another interpreter need not have it
        return None
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            return " ".join(str(pool.get(key) or "") for key in ("internal_api", "architecture"))
    return None
