"""Translates a function, runs it on a backend, and compares it with the original's own run."""

import numpy as np

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.settings import Settings
from gradmark.backends.translation.translating import translate

OWN_BACKENDS = {"jax": "jax-reverse", "torch": "torch-reverse"}
TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


def adapter_of(backend, dtype="float64"):
    return load_adapter(Settings(BACKENDS[backend], dtype))


def count_of_floats(arrays):
    """They come first, and are the variables."""
    return sum(array.dtype.kind == "f" for array in arrays)


def translated(loss, arrays, framework):
    """The first array's dtype is the cell's."""
    dtype = arrays[0].dtype.name
    if framework in OWN_BACKENDS:
        adapter_of(OWN_BACKENDS[framework], dtype)  # which sets the framework's default dtype
    count = count_of_floats(arrays)
    return translate(lambda *given: [loss(*given)], arrays, count, dtype, framework)


def value_and_gradient(adapter, loss, arrays):
    given, count = [adapter.put(array.copy()) for array in arrays], count_of_floats(arrays)
    bind = adapter.gradient(lambda variables, constants: loss(*variables, *constants))
    value, gradients = bind(tuple(given[:count]), tuple(given[count:]))()
    return [adapter.get(each) for each in (value, *gradients)]


def run_on(backend, translation, arrays):
    """The first output, and then its gradients."""
    adapter = adapter_of(backend, arrays[0].dtype.name)
    program = translation.on(adapter)
    return value_and_gradient(adapter, lambda *given: program(*given)[0], arrays)


def assert_alike(found, wanted, about=""):
    for ours, theirs in zip(found, map(np.asarray, wanted), strict=True):
        tolerance = TOLERANCES.get(theirs.dtype.name, 0)
        assert ours.shape == theirs.shape, about
        assert ours.dtype == theirs.dtype or theirs.dtype.kind != "f", about
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=about)


def assert_as_the_original(loss, arrays, framework, backends):
    own = adapter_of(OWN_BACKENDS[framework], arrays[0].dtype.name)
    wanted = value_and_gradient(own, loss, arrays)
    assert all(np.isfinite(each).all() for each in wanted)
    translation = translated(loss, arrays, framework)
    for backend in backends:
        assert_alike(run_on(backend, translation, arrays), wanted, backend)
