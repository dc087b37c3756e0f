"""Compares a translation's derivatives with those that its source's own framework gives."""

from contextlib import ExitStack, contextmanager

import jax
import numpy as np
import torch

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators.second_order import PRODUCTS
from gradmark.backends.settings import Settings
from gradmark.backends.translation.translating import translate

SOURCES = {"jax": "jax-reverse", "torch": "torch-reverse"}


@contextmanager
def adapters():
    """By their frameworks, which they set to float64 for only so long."""
    backends = {**SOURCES, "autograd": "autograd-reverse"}
    with ExitStack() as stack:
        stack.callback(jax.config.update, "jax_enable_x64", jax.config.jax_enable_x64)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        yield {name: load_adapter(Settings(BACKENDS[it])) for name, it in backends.items()}


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.normal(size=shape) for shape in shapes]


def translated(source, f, arrays):
    """`f` gives an array. Its entries get unequal weights, so that no two can be mistaken."""
    sine = {"jax": jax.numpy.sin, "torch": torch.sin}[source]
    arange = {"jax": jax.numpy.arange, "torch": torch.arange}[source]

    def loss(*given):
        y = f(*given).reshape(-1)
        return [sine(y + arange(len(y))).sum()]

    return loss, translate(loss, arrays, len(arrays), "float64", source)


def derivative(adapter, f, arrays, operator):
    """The value, and then the operator's arrays."""

    def loss(x):
        return f(*x)[0]

    def run(x, seeds):
        if operator == "gradient":
            value, pull_back = adapter.vjp(loss, x)
            return value, pull_back(adapter.xp.ones_like(value))
        if operator == "jvp":
            value, slope = adapter.jvp(loss, x, seeds)
            return value, [slope]
        return PRODUCTS[operator](adapter, loss, x, seeds)

    seeds = [np.cos(np.arange(each.size)).reshape(each.shape) for each in arrays]
    given = [tuple(adapter.put(np.array(it)) for it in each) for each in (arrays, seeds)]
    value, found = adapter.staged(run)(*given)
    return [adapter.get(each) for each in (value, *found)]


def compare(adapters, source, f, arrays, targets, operators=("gradient",)):
    """Returns the translation."""
    loss, translation = translated(source, f, arrays)
    for operator in operators:
        expected = derivative(adapters[source], loss, arrays, operator)
        assert all(np.isfinite(each).all() for each in expected)
        for target in targets:
            adapter = adapters[target]
            found = derivative(adapter, translation.on(adapter), arrays, operator)
            for ours, theirs in zip(found, expected, strict=True):
                message = f"{operator} on {target}:\n{translation.source}"
                np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, err_msg=message)
    return translation
