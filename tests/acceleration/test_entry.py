"""What `accelerate` does before a framework is reached."""

import copy
import inspect
import pickle
import sys

import numpy as np
import pytest

import gradmark

X = np.arange(3.0)


def loss(x, scale=2.0):
    """In NumPy."""
    return scale * np.sum(x**2)


@pytest.mark.parametrize(
    ("f", "args", "options", "words"),
    [
        (loss(X), [X], {}, r"not gradmark.accelerate\(loss\(params, x\)\)"),
        (loss, [], {}, "cannot take these arguments"),
        (loss, [X], {"wrt": 1}, "wrt=1 is no argument"),
        (loss, [X], {"kwargs": {"other": 1}}, r"gradmark.accelerate\(f, a, b"),
    ],
)
def test_bad_usage_gets_its_remedy(f, args, options, words):
    with pytest.raises(gradmark.UsageError, match=words):
        gradmark.accelerate(f, *args, **options)


def test_a_function_of_no_framework_is_left_as_it_is():
    same = gradmark.accelerate(loss, X)
    assert (same.report.accelerated, same.report.time_ratio) == (False, None)
    assert "neither JAX nor PyTorch" in str(same.report)
    assert same(X, scale=3.0) == 15.0
    assert (inspect.signature(same), same.__doc__) == (inspect.signature(loss), "In NumPy.")


def test_it_is_pickled_even_when_it_has_taken_the_functions_name(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "loss", gradmark.accelerate(loss, X))
    for other in (pickle.loads(pickle.dumps(loss)), copy.deepcopy(loss), copy.copy(loss)):
        assert (other(X), other.report) == (10.0, loss.report)


def test_it_is_a_method_where_the_function_was_one():
    class Model:
        scale = 3.0

        def loss(self, x):
            return self.scale * x.sum()

    Model.loss = gradmark.accelerate(Model.loss, Model(), X, wrt="x")
    assert Model().loss(X) == 9.0
