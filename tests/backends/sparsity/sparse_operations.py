"""Sparse operations on an adapter in the test's own process."""

import sys
from contextlib import contextmanager

import jax

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation


@contextmanager
def adapter_of(backend):
    """It sets its framework to float64, which must not last."""
    has_x64 = jax.config.jax_enable_x64
    try:
        yield load_adapter(Settings(BACKENDS[backend]))
    finally:
        jax.config.update("jax_enable_x64", has_x64)
        if torch := sys.modules.get("torch"):
            torch.set_default_dtype(torch.float32)


def sparse_operation(adapter, f, using, point, op="jacobian", **options):
    definition = Implementation("f", f, "variant", using)
    operation = make_operation(adapter, definition, point, op, options | {"sparse": True})
    operation.complete()
    return operation
