import pickle

import autograd
import numpy as np
import pytest
from autograd.extend import defjvp, defvjp, primitive

from gradmark.problems import reducers


def test_a_copied_autograd_primitive_keeps_its_rules():
    @primitive
    def exponential(x):
        return np.exp(2 * x)

    defvjp(exponential, lambda _, x: lambda cotangent: 2 * cotangent * exponential(x))
    defjvp(exponential, lambda tangent, value, _: 2 * tangent * value)
    copy = pickle.loads(reducers.dumps(exponential))
    assert copy is not exponential
    assert autograd.grad(autograd.grad(copy))(0.5) == pytest.approx(4 * np.e)
    assert autograd.make_jvp(copy)(0.5)(1.0)[1] == pytest.approx(2 * np.e)
