"""TensorFlow's backends, against NumPy, autograd and closed forms."""

import numpy as np
import pytest

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance import suite
from gradmark.backends.conformance.cases import CASES, Case
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import flatten
from gradmark.problems.loading import load_problems
from gradmark.problems.operators import OPERATORS, ORDERS
from gradmark.worker.faults import diagnose

pytestmark = pytest.mark.slow

PROBLEMS = "trimap gemm contraction embedding kalman hmm ode".split()
TRAPS = [
    Case(*map(str.strip, line.split("≡")))
    for line in """
        0.1 * grid + grid / 3 + xp.where(a > 0.5, 0.1, 0.2) + xp.full((), 0.1) * a
        xp.sum((a > 0.5) * b) + xp.sum((a > 0.5) & ~(b > 0.5))
        t[0, :, back[:2]] + t[[1, 0], ..., 1] + t[:, back, [1, 0, -1]][::-1]
        m[rows - 3, None] + m[np.array([True, False, True])]
        np.arange(3, dtype=a.dtype) * v + np.eye(3, dtype=a.dtype) @ v + v @ m.T
        xp.cumprod(v - held["v"][1])
        xp.checkpoint(lambda x: xp.sin(x * b))(a) ≡ xp.sin(a * b)
        xp.grad(lambda x: xp.sum(x * a))(a) ≡ a
        xp.scan(lambda c, x: (c + x, None), 0, a)[0] ≡ a.sum(0)
        xp.scan(lambda c, x: (xp.checkpoint(lambda y: y * v)(c), None), a[0], b)[0] ≡ a[0] * v * v
        xp.scan(lambda c, x: (xp.scan(lambda d, y: (d * y, d), c, x)[0], c), 1.0, a)[0] ≡ a.prod()
    """.strip().splitlines()
]


def adapter_of(backend, dtype="float64"):
    return load_adapter(Settings(BACKENDS[backend], dtype))


def derivative(adapter, implementation, point, op="gradient", **options):
    operation = make_operation(adapter, implementation, point, op, options)
    operation.complete()
    outcome = operation.read(operation.bind(operation.signature.put(point))())
    return np.concatenate([outcome.value.ravel(), *map(np.ravel, outcome.derivative)])


def difference(backend, implementation, point, op="gradient", **options):
    """From autograd's result, or what the cell would say in place of one."""
    adapter = adapter_of(backend)
    want = derivative(adapter_of("autograd-reverse"), implementation, point, op)
    try:
        got = derivative(adapter, implementation, point, op, **options)
    except Exception as error:  # noqa: BLE001 - it becomes the cell's status
        cell = diagnose(error, adapter)
        return f"{cell.status}: {cell}"
    return float(np.abs(got - want).max() / np.abs(want).max())


def built_in(name, variant=None):
    problem = load_problems(name)[name]
    point = InputValues.make(problem, problem.sizes["tiny"], 0, "float64")
    return problem.implementation(variant) if variant else problem.definition, point
