"""What a site holds: the problems of a source, and the libraries that will run them."""

import platform
import sys
from importlib import metadata
from typing import Any

from gradmark.problems.description import describe
from gradmark.problems.loading import load_problems

LIBRARIES = (
    "numpy",
    "scipy",
    "jax",
    "jaxlib",
    "torch",
    "autograd",
    "numba",
    "numba-cuda",
    "llvmlite",
    "memray",
)


def describe_source(source: str) -> list[dict[str, Any]]:
    problems = load_problems(source)
    return [describe(problem, source).to_json() for problem in problems.values()]


def libraries() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        for found in metadata.distributions(name=name):
            versions.setdefault(name, found.version)
    return {"interpreter": sys.executable, "versions": versions, "blas": _blas()}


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
