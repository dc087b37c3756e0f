"""How the built-in kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
FASTMATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: F) -> F:
    return cast(F, numba.njit(fastmath=FASTMATH, error_model="numpy")(function))


def inlined(function: F) -> F:
    """For a step inside a kernel's loop, which would not vectorise around a call."""
    return cast(F, numba.njit(fastmath=FASTMATH, error_model="numpy", forceinline=True)(function))


def threaded(function: F) -> F:
    """Only its `numba.prange` loops are shared among the threads."""
    only_prange = dict.fromkeys(
        ["comprehension", "reduction", "setitem", "numpy", "stencil"], False
    )
    options = {"fastmath": FASTMATH, "error_model": "numpy", "parallel": only_prange}
    return cast(F, numba.njit(**options)(function))
