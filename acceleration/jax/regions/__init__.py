"""Kernels for the parts of a jaxpr around its large products and the operations that JAX keeps."""

from gradmark.acceleration.jax.regions.region import Kernels
from gradmark.acceleration.jax.regions.splitting import Route, Split
from gradmark.acceleration.jax.regions.staged import Staged

__all__ = ["Kernels", "Route", "Split", "Staged"]
