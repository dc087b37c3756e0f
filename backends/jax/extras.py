"""JAX's own functions for the members of `xp` that only translations call."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gradmark.backends.xp.windows import Padding, Sizes
from gradmark.problems.types import Array


def convolve(
    x: Array, kernel: Array, strides: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Array:
    return lax.conv_general_dilated(
        x, kernel, strides, padding, rhs_dilation=dilation, feature_group_count=groups
    )


def max_pool(x: Array, window: Sizes, strides: Sizes) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, *window), (1, 1, *strides), "VALID")


def average_pool(x: Array, window: Sizes, strides: Sizes) -> Array:
    sums = lax.reduce_window(x, 0.0, lax.add, (1, 1, *window), (1, 1, *strides), "VALID")
    return sums / math.prod(window)


MEMBERS: dict[str, Any] = {
    **{function.__name__: function for function in (convolve, max_pool, average_pool)},
    "scatter_max": lambda target, index, values: target.at[index].max(values),
    "top_positions": lambda x, count: lax.top_k(x, count)[1],
    "nextafter": jnp.nextafter,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "linalg.solve_triangular": lambda a, b, lower: lax.linalg.triangular_solve(
        a, b, left_side=True, lower=lower
    ),
}
