"""Functions of `xp` as array programs and as machine code, and how to compare them with NumPy."""

from functools import partial

import jax
import numpy as np
import pytest

from gradmark.backends.fused.xp import XP
from gradmark.backends.jax import xp as jax_xp
from gradmark.backends.numpy import xp as numpy_xp
from gradmark.compiler.arrays import dtypes, replay_jax, tensors
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused

TOLERANCES = {"float32": 2e-4, "float64": 1e-10}
SHIFT, DIFFERENCES_ERROR = 1e-6, 1e-7  # of central differences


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


def compiled(f, arrays, variables):
    """Its results and its gradients, from machine code."""
    return Fused(partial(f, XP), variables, arrays[0].dtype.name)(*arrays)


def values(f, *arrays):
    """From a replay."""
    return replay(traced(f, arrays), arrays)


def values_both_ways(f, *arrays):
    """From a replay, which the machine code must agree with."""
    found, tolerance = values(f, *arrays), TOLERANCES[arrays[0].dtype.name]
    for ours, replayed in zip(compiled(f, arrays, 0)[0], found, strict=True):
        np.testing.assert_allclose(ours, replayed, tolerance, tolerance)
    return found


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
    return compiled(f, arrays, variables)[1]


def assert_as_numpy(f, *arrays, variables=1, reference=None):
    """Its results are NumPy's of `f`, or of the reference, and its gradient their differences'."""
    on_numpy = partial(with_a_loss(reference or f), numpy_xp.make("float64"))
    wide = [it.astype(float) if it.dtype.kind == "f" else it for it in arrays]
    slopes = [_differences(on_numpy, wide, at) for at in range(variables)]
    _assert_compiles_to([*on_numpy(*wide), *slopes], f, arrays, variables, DIFFERENCES_ERROR)


def _differences(f, arrays, at):
    def value(place, shift):
        moved = arrays[at].copy()
        moved[place] += shift
        return f(*arrays[:at], moved, *arrays[at + 1 :])[0]

    slopes = np.empty(arrays[at].shape)
    for place in np.ndindex(slopes.shape):
        slopes[place] = (value(place, SHIFT) - value(place, -SHIFT)) / (2 * SHIFT)
    return slopes


def assert_as_jax(f, *arrays, variables=1, reference=None):
    """Its results and its gradient are JAX's of `f`, or of the reference, in float64."""
    wide = [it.astype(float) if it.dtype.kind == "f" else it for it in arrays]

    def loss(*given):
        results = with_a_loss(reference or f)(jax_xp.make("float64"), *given)
        return results[0], results

    with jax.enable_x64(True):
        gradient = jax.grad(loss, range(variables), has_aux=True)
        slopes, results = jax.jit(gradient, compiler_options=replay_jax.QUICK_COMPILATION)(*wide)
    _assert_compiles_to([*results, *slopes], f, arrays, variables, 0)


def _assert_compiles_to(wanted, f, arrays, variables, error):
    traced(f, arrays, variables)  # which verifies it
    results, slopes = compiled(with_a_loss(f), arrays, variables)
    tolerance = max(TOLERANCES[arrays[0].dtype.name], error)
    pairs = zip([*results, *slopes], map(np.asarray, wanted), strict=True)
    for at, (ours, theirs) in enumerate(pairs):
        assert ours.shape == theirs.shape and np.isfinite(theirs).all(), at
        size = np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * size, err_msg=f"result {at}")


# For `assert_as`. JAX's gradient is the more exact, but it takes seconds to compile.
REFERENCES = [assert_as_numpy, pytest.param(assert_as_jax, marks=pytest.mark.slow)]
