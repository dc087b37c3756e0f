"""`jnp.searchsorted`, which JAX writes out as a loop that compares the bits of floats."""

from functools import partial
from typing import Any

import jax.numpy as jnp

from gradmark.compiler.arrays import dtypes, whole
from gradmark.compiler.arrays.calls import call
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.jax import calls, jaxprs


def search_sorted(equation: Any, args: list[Tensor]) -> Tensor | None:
    """Of a `jit` equation, if it has just the body that JAX's function has for these operands."""
    if equation.params["name"] != "searchsorted" or len(args) != 2:
        return None
    ends, x = args
    if ends.ndim != 1 or ends.dtype != x.dtype:
        return None
    body = str(calls.pruned(equation.params["jaxpr"]))
    for side in ("left", "right"):
        own = calls.traced(partial(jnp.searchsorted, side=side), calls.specs(equation.invars))
        inner = [it for each in jaxprs.equations(own) for it in jaxprs.inside(each)]
        if [str(calls.pruned(each)) for each in inner] == [body]:
            operands = whole.held(ends), whole.held(x)
            return call("searchsorted", (x.shape, dtypes.INT64), *operands, side=side)
    return None


def _comes_before(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    """NaNs come last. JAX makes all zeros and all NaNs alike before it asks."""
    return (a < b) | ((b != b) & (a == a))


# For a search that is not known as one, as under `vmap`.
RULES = {"lt_to": _comes_before, "le_to": lambda a, b, **_: ~_comes_before(b, a)}
