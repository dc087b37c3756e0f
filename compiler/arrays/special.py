"""A special function that the C library lacks, made of operations that can be differentiated."""

import math
from collections.abc import Callable
from typing import Any

SHIFT = 12  # from here on, the asymptotic series is exact in float64
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)  # B₂ₖ / 2k


def digamma(apply: Callable[..., Any], x: Any) -> Any:
    """For tensors or nodes, whichever `apply` makes."""
    is_reflected = apply("less", x, 0.0)
    z = apply("where", is_reflected, 1.0 - x, x)
    far = z + SHIFT
    inverse_square, series = apply("divide", 1.0, far * far), 0.0
    for coefficient in reversed(_SERIES):
        series = inverse_square * (series + coefficient)
    value = apply("log", far) - apply("divide", 0.5, far) - series
    for step in range(SHIFT):
        value = value - apply("divide", 1.0, z + step)
    angle = apply("where", is_reflected, x - apply("rint", x), 0.25) * math.pi
    angle = apply("where", apply("equal", angle, 0.0), math.nan, angle)  # a pole has no sign
    return apply(
        "where", is_reflected, value - apply("divide", math.pi, apply("tan", angle)), value
    )
