"""For the reference: draws from a rejection sampler, which move as their gradient assumes.

Such a draw's gradient holds its quantile fixed, which a fixed key does not. The draw is therefore
made at the parameters of the check point, and follows JAX's own slope from there.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gradmark.problems.types import Array

Move = Callable[[Array, Array], Array]  # to first order a draw plus a change, within its support
_drawing = threading.local()


def _real(drawn: Array, change: Array) -> Array:
    return drawn + change


def _positive(drawn: Array, change: Array) -> Array:
    return drawn * jnp.exp(change / jnp.where(drawn > 0, drawn, 1))


def _fraction(drawn: Array, change: Array) -> Array:
    moved = _positive(drawn, change)
    return moved / (moved + _positive(1 - drawn, -change))


def _shares(drawn: Array, change: Array) -> Array:
    moved = _positive(drawn, change)
    return moved * (drawn.sum(-1, keepdims=True) / moved.sum(-1, keepdims=True))


# All the samplers that rest on the gamma distribution's, and have a derivative.
_MOVES: dict[str, Move] = {
    "gamma": _positive,
    "chisquare": _positive,
    "f": _positive,
    "loggamma": _real,
    "t": _real,
    "generalized_normal": _real,
    "beta": _fraction,
    "dirichlet": _shares,
}


def hold_quantiles() -> None:
    """Call it before the user's file is imported, since that may bind the names for good."""
    for name, move in _MOVES.items():
        sampler = getattr(jax.random, name)
        held = _following_its_slope(sampler, move)
        # A function that was pickled finds it in its own module.
        for module in (jax.random, sys.modules[sampler.__module__]):
            setattr(module, name, held)


def _following_its_slope(sampler: Callable[..., Array], move: Move) -> Callable[..., Array]:
    @functools.wraps(sampler)
    def draw(*args: Any, **kwargs: Any) -> Array:
        if getattr(_drawing, "is_on", False):  # one sampler has called another
            return sampler(*args, **kwargs)
        given = inspect.signature(sampler).bind(*args, **kwargs).arguments
        moving = {name: value for name, value in given.items() if _is_of_floats(value)}
        held = jax.lax.stop_gradient(moving)
        changes = {name: moving[name] - held[name] for name in moving}
        _drawing.is_on = True
        try:
            if not moving:
                return sampler(*args, **kwargs)
            return move(*jax.jvp(lambda moved: sampler(**(given | moved)), (held,), (changes,)))
        finally:
            _drawing.is_on = False

    return draw


def _is_of_floats(value: Any) -> bool:
    return isinstance(value, jax.Array) and bool(jnp.issubdtype(value.dtype, jnp.floating))
