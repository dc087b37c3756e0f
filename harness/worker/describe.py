"""The problems of a source, and the libraries that will run them, as plain data."""

import platform
import sys
from importlib import metadata

from gradmark.problems.description import Description, describe
from gradmark.problems.frameworks import with_inferred_frameworks
from gradmark.problems.loading import load_problems
from gradmark.worker.replies import Libraries

LIBRARIES = "numpy scipy jax jaxlib torch autograd numba numba-cuda llvmlite memray".split()


def problems_in(source: str) -> list[Description]:
    problems = load_problems(source).values()
    return [describe(with_inferred_frameworks(problem), source) for problem in problems]


def libraries() -> Libraries:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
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
