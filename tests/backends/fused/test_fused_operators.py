"""The operators beyond a gradient, on the adapter itself, against closed forms."""

import numpy as np
import pytest

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.problems.definition import Implementation
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

SIZE = 9


def products(xp, x):
    return x[:-1] * x[1:]


def gathered_products(xp, x):
    """The same, by columns of gathered rows, whose cotangents are a chain of scatters."""
    pairs = xp.take(x, xp.arange(SIZE - 1)[:, None] + xp.arange(2))
    return pairs[:, 0] * pairs[:, 1]


def summed_cubes(xp, x):
    return xp.sum(x**3)


def jacobian_of_products(x):
    return (np.diag(np.roll(x, -1)) + np.diag(x[:-1], 1))[:-1]


@pytest.mark.parametrize(
    ("function", "op", "options"),
    [
        (products, "jvp", {}),
        (products, "jacobian", {"chunk": 3}),
        (gathered_products, "jacobian", {"chunk": 5}),
        (products, "jacobian", {"sparse": True}),
        (summed_cubes, "hvp", {"order": "reverse-over-forward"}),
        (summed_cubes, "hessian", {"order": "forward-over-reverse", "chunk": 4}),
        (summed_cubes, "hessian", {"order": "reverse-over-reverse"}),
    ],
)
def test_an_operator_gives_its_closed_form(function, op, options):
    problem = gradmark.problem(lambda rng: {"x": rng.normal(size=SIZE)}, wrt="x")(function)
    point = InputValues.make(problem, {}, 0, "float64")
    [x], adapter = point.variables, load_adapter(Settings(BACKENDS["numba-fused"]))
    point = point.seeded(OPERATORS[op], np.shape(function(np, x)), 0)
    variant = Implementation("f", function, "variant")
    operation = make_operation(adapter, variant, point, op, options)
    operation.complete()
    outcome = operation.read(operation.bind(operation.signature.put(point))())

    matrix = np.diag(6 * x) if function is summed_cubes else jacobian_of_products(x)
    if outcome.matrix is not None:
        found, wanted = outcome.matrix.toarray(), matrix
    elif outcome.lines is not None:
        found, wanted = outcome.derivative[0], matrix[outcome.lines]
    else:
        found, wanted = outcome.derivative[0], matrix @ point.seeds[0]
    np.testing.assert_allclose(found, wanted, atol=1e-13)
    np.testing.assert_allclose(outcome.value, function(np, x))
    assert adapter.compilations() == 1
