"""Traces functions of `xp` into array programs, and compares their replays with JAX's own run."""

import jax
import numpy as np

from gradmark.backends.fused.xp import XP
from gradmark.backends.jax import xp as jax_xp
from gradmark.compiler.arrays import dtypes, replay_jax, tensors
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


def traced(f, arrays, variables=1):
    """Of `f(xp, *arrays)`, which gives a list. The first array's dtype is the cell's."""
    with dtypes.tracing_in(arrays[0].dtype):
        given = [
            tensors.argument(at, array.shape, array.dtype, at < variables)
            for at, array in enumerate(arrays)
        ]
        outputs = [*map(tensors.as_tensor, f(XP, *given))]
    verify(outputs)
    return outputs


def values(f, *arrays):
    return replay(traced(f, arrays), arrays)


def operations(f, *arrays):
    return {x.op for x in in_order(traced(f, arrays))}


def with_a_loss(f):
    """Its results, after a sum of them in which every entry has another weight."""

    def with_it(xp, *arrays):
        results = f(xp, *arrays)
        weights = (np.cos(at + np.arange(x.size)).reshape(x.shape) for at, x in enumerate(results))
        return [sum((x * w).sum() for x, w in zip(results, weights, strict=True)), *results]

    return with_it


def gradients(f, *arrays, variables=1):
    """Of its first result."""
    return replay_jax.value_and_grad(traced(f, arrays, variables), arrays, variables)[1]


def assert_as_jax(f, *arrays, variables=1, reference=None):
    """All its results, and their gradients. JAX runs `f`, or else the reference, in float64."""
    wide = [it.astype(float) if it.dtype.kind == "f" else it for it in arrays]

    def loss(*given):
        results = with_a_loss(reference or f)(jax_xp.make("float64"), *given)
        return results[0], results

    with jax.enable_x64(True):
        gradient = jax.grad(loss, range(variables), has_aux=True)
        slopes, results = jax.jit(gradient, compiler_options=replay_jax.QUICK_COMPILATION)(*wide)
    found = [
        *values(with_a_loss(f), *arrays),
        *gradients(with_a_loss(f), *arrays, variables=variables),
    ]
    tolerance = TOLERANCES[arrays[0].dtype.name]
    for at, (ours, theirs) in enumerate(
        zip(found, map(np.asarray, [*results, *slopes]), strict=True)
    ):
        assert ours.shape == theirs.shape and np.isfinite(theirs).all(), at
        size = np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * size, err_msg=f"result {at}")
