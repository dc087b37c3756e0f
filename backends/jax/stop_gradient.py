"""Lets the reference hear, and replace, what `jax.lax.stop_gradient` stops."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from gradmark.backends.adapter import Stopper

_real_stop_gradient = jax.lax.stop_gradient


class StopGradientHook:
    """Made before the user's file is imported, since that may bind the name for good."""

    def __init__(self) -> None:
        self._stopper: Stopper | None = None
        self._heard = False
        jax.lax.stop_gradient = self._stop_gradient

    def _stop_gradient(self, x: Any) -> Any:
        self._heard = True
        return jax.tree.map(self._stop_leaf, x) if self._stopper else _real_stop_gradient(x)

    def _stop_leaf(self, leaf: Any) -> Any:
        assert self._stopper
        if isinstance(leaf, jax.core.Tracer):  # under vmap or grad, it has no value to keep
            self._stopper(None)
            return _real_stop_gradient(leaf)
        return self._stopper(leaf)

    @contextmanager
    def through(self, stopper: Stopper | None) -> Iterator[None]:
        """Jitted code and scans run step by step, but only if an earlier call stopped anything."""
        self._stopper = stopper
        try:
            with jax.disable_jit(stopper is not None and self._heard):
                yield
        finally:
            self._stopper = None
