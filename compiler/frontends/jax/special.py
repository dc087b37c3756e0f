"""JAX's gamma and error functions, and its sines of half turns."""

import math
from collections.abc import Callable
from typing import Any

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.jax import ranges
from gradmark.compiler.frontends.jax.elementwise import with_slopes


def _log_gamma(x: Tensor, **_: Any) -> Tensor:
    value = where(x == -math.inf, math.inf, apply("gammaln", x))
    return with_slopes(value, (x, _digamma(x)))


def _digamma(x: Tensor, **_: Any) -> Tensor:
    """Its pole at zero is a NaN, as are the others."""
    return with_slopes(where(x == 0, math.nan, apply("digamma", x)), (x, apply("trigamma", x)))


def _polygamma(order: Tensor, x: Tensor, **_: Any) -> Tensor:
    """The first order is in the derivative of `digamma`."""
    if ranges.uniform_number(order) != 1 or x.moves:
        refusals.refuse("JAX's polygamma, but for the value of its first order")
    return apply("trigamma", x)


def _inverse_error_function(x: Tensor, **_: Any) -> Tensor:
    value = apply("erf_inv", x)
    return with_slopes(value, (x, math.sqrt(math.pi) / 2 * apply("exp", value * value)))


def _of_half_turns(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sine and the cosine of pi x. Whole half turns are taken off first, which is exact."""
    whole = apply("rint", x)
    rest, sign = x - whole, where(apply("rint", whole / 2) * 2 == whole, 1.0, -1.0)
    sine, cosine = (apply("sin", math.pi * each) for each in (rest, 0.5 - abs(rest)))
    return cast(sign, x.dtype) * sine, cast(sign, x.dtype) * cosine


def _sine_of_half_turns(x: Tensor, **_: Any) -> Tensor:
    sine, cosine = _of_half_turns(x)
    return with_slopes(sine, (x, math.pi * cosine))


def _cosine_of_half_turns(x: Tensor, **_: Any) -> Tensor:
    sine, cosine = _of_half_turns(x)
    return with_slopes(cosine, (x, -math.pi * sine))


RULES: dict[str, Callable[..., Any]] = {
    "lgamma": _log_gamma,
    "digamma": _digamma,
    "polygamma": _polygamma,
    "erf_inv": _inverse_error_function,
    "sinpi": _sine_of_half_turns,
    "cospi": _cosine_of_half_turns,
}
