"""For the reference: JAX code in float64 that has the random draws of a narrower cell, and no
16-bit floats of its own."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from gradmark.problems.dtypes import HALF

_DRAWS_NOTHING = "key PRNGKey split fold_in clone key_data key_impl wrap_key_data".split()
_drawing = threading.local()


def stand_for(dtype: str) -> None:
    """Call it before the user's file is imported, since that may bind the names for good."""
    _widen_casts()
    if dtype == "float64":
        return
    for name, sampler in list(vars(jax.random).items()):
        is_sampler = inspect.isfunction(sampler) and "key" in inspect.signature(sampler).parameters
        if is_sampler and name not in _DRAWS_NOTHING:
            # A function that was pickled finds it in its own module.
            for module in (jax.random, sys.modules[sampler.__module__]):
                setattr(module, name, _drawing_in(dtype, sampler))


def _widen_casts() -> None:
    primitive: Any = jax.lax.convert_element_type_p
    bind = primitive.bind

    def widened(*operands: Any, new_dtype: Any, **options: Any) -> Any:
        if str(new_dtype) in HALF and not getattr(_drawing, "is_on", False):
            new_dtype = np.dtype(np.float64)
        return bind(*operands, new_dtype=new_dtype, **options)

    primitive.bind = widened


def _drawing_in(dtype: str, sampler: Callable[..., Any]) -> Callable[..., Any]:
    """The number of bits that are drawn follows the dtype, and with it the numbers."""

    def narrowed(value: Any) -> Any:
        if isinstance(value, jax.Array | np.ndarray):
            is_weak = getattr(value, "weak_type", False)
            narrow = {"float64": "float32" if is_weak else dtype, "int64": "int32"}
            return value.astype(narrow[str(value.dtype)]) if str(value.dtype) in narrow else value
        is_dtype = isinstance(value, np.dtype) or value is jnp.float64
        return jnp.dtype(dtype) if is_dtype and value == np.float64 else value

    @functools.wraps(sampler)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if getattr(_drawing, "is_on", False):  # one sampler has called another
            return sampler(*args, **kwargs)
        _drawing.is_on = True
        try:
            args, kwargs = tuple(map(narrowed, args)), {k: narrowed(v) for k, v in kwargs.items()}
            with x64(False):
                drawn = sampler(*args, **kwargs)
        finally:
            _drawing.is_on = False
        return drawn.astype(float) if jnp.issubdtype(drawn.dtype, jnp.floating) else drawn

    return draw


def x64(is_enabled: bool) -> AbstractContextManager[Any]:
    home: Any = jax if jax.__version_info__ >= (0, 8) else jax.experimental
    context: AbstractContextManager[Any] = home.enable_x64(is_enabled)
    return context
