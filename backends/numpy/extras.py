"""NumPy's and SciPy's functions for the members of `xp` that only translations call."""

from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.xp import windows
from gradmark.problems.types import Array


def solve_triangular(a: Array, b: Array, lower: bool) -> Array:
    """SciPy would take a stack in a Python loop, so NumPy's general solve is quicker for one."""
    if a.ndim > 2:
        return np.linalg.solve(np.tril(a) if lower else np.triu(a), b)
    import scipy.linalg  # a worker may have nothing but NumPy

    return scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)


def scatter_max(target: Array, index: Array, values: Array) -> Array:
    result = np.array(target)
    np.maximum.at(result, index, values)
    return result


MEMBERS: dict[str, Any] = {
    **{function.__name__: partial(function, np) for function in windows.FUNCTIONS},
    "nextafter": np.nextafter,
    "relu": lambda x: np.maximum(x, 0),
    "scatter_max": scatter_max,
    "stable_argsort": partial(np.argsort, kind="stable"),
    "linalg.solve_triangular": solve_triangular,
}
