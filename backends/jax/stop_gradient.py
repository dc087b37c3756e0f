"""Lets the reference hear, and replace, what `jax.lax.stop_gradient` stops."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradmark.backends.parts.reference import Stopper
from gradmark.backends.tracing import Frames, stack

_real_stop_gradient = jax.lax.stop_gradient


class StopGradientHook:
    def __init__(self) -> None:
        self._stopper: Stopper | None = None

    @contextmanager
    def through(self, stopper: Stopper | None) -> Iterator[None]:
        self._stopper = stopper
        if optax_utils := sys.modules.get("optax._src.utils"):
            scale_gradient = partial(self._scale_gradient, optax_utils.__file__)
            vars(optax_utils)["_scale_gradient"] = scale_gradient
        try:
            yield
        finally:
            self._stopper = None

    def stop_gradient(self, x: Any) -> Any:
        frames, stopped = list(stack()), _real_stop_gradient(x)
        # A function with a custom rule is held to its true derivative, whatever it stops inside.
        if any(file.endswith("custom_derivatives.py") for file, _ in frames):
            return stopped
        return jax.tree.map(partial(self._stop_leaf, frames), stopped)

    def _scale_gradient(self, optax_file: str | None, inputs: Any, scale: Any) -> Any:
        """In the place of the rule behind `optax.scale_gradient`. The stop is its caller's."""
        frames = [frame for frame in stack() if frame[0] != optax_file]
        held = jax.tree.map(partial(self._stop_leaf, frames), _real_stop_gradient(inputs))
        share = _real_stop_gradient(scale)
        return jax.tree.map(lambda x, still: still + share * (x - still), inputs, held)

    def _stop_leaf(self, frames: Frames, leaf: Any) -> Any:
        if not (isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.inexact)):
            return leaf
        if not isinstance(leaf, jax.core.Tracer):
            return self._stopper(leaf, frames) if self._stopper else leaf

        def heard(value: Any) -> Any:
            return self._stopper(np.array(value), frames) if self._stopper else value

        @jax.custom_jvp
        def held(value: Any) -> Any:
            """Under jit, a loop or vmap, the value exists only once the compiled code runs."""
            shape = jax.ShapeDtypeStruct(value.shape, value.dtype)
            return jax.pure_callback(heard, shape, value, vmap_method="broadcast_all")

        held.defjvp(lambda primals, tangents: (held(*primals), jnp.zeros_like(tangents[0])))
        return held(leaf)
