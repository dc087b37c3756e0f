"""Patterns that depend on values, in ways that are easy to miss."""

import numpy as np
import pytest
from sparse_operations import adapter_of, sparse_operation

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.operators import OPERATORS

PROBLEMS = """
import gradmark, numpy as np, torch

def inputs(rng):
    return {"x": rng.uniform(1, 2, 6), "zeros": np.zeros(6)}

jacobian = lambda f: gradmark.problem(inputs, wrt="x", op="jacobian")(f)

@jacobian
def through_numpy(x, zeros):
    return x + x.roll(1) * torch.from_numpy(np.abs(zeros.numpy()))

@jacobian
def through_a_list(x):
    return x.roll(1) if x.tolist()[0] > 3 else x * x

@jacobian
def idle_loop(xp, x):
    return xp.while_loop(lambda s: s[0] > 9, lambda s: s * xp.roll(s, 1), x, max_steps=2)

@jacobian
def one_row(xp, x):
    return x[:1] * x[1] if x[0] > 0 else x[:1]

one_row.sparsity(lambda: np.arange(6)[None] < 2)
"""


def test_pytorch_finds_a_pattern_for_all_values_or_says_that_it_cannot(project):
    project.write("p.py", PROBLEMS)
    cells = project.by(
        "problem", "check --problem p.py --backend torch-reverse --option sparse=true"
    )
    assert "out of PyTorch with numpy" in cells["through_numpy"]["reason"]
    assert "zeros.numpy()" in cells["through_numpy"]["reason"]
    assert "out of PyTorch with tolist" in cells["through_a_list"]["reason"]
    assert (cells["idle_loop"]["nonzeros"], cells["one_row"]["nonzeros"]) == (6 * 3, 2)


# Each is x alone for x and c below 1,000, and can take in x's neighbour above that.
FAR = 1e3
MAY_BE_REFUSED = None


def in_a_rule(xp, x, c):
    same = xp.custom_vjp(lambda y: (y * 1, y > FAR))
    same.defvjp(lambda y: ((y * 1, y > FAR), None), lambda _, g: (g[0],))
    y, is_far = same(x)
    return y + xp.roll(y, 1) if xp.any(is_far) else y


def portable():
    """With the number of entries in each row of the true pattern."""

    def both(xp, x):
        return x + xp.roll(x, 1)

    def closing_over_data(xp, x, c):
        return xp.checkpoint(lambda y: xp.where(c > FAR, both(xp, y), y))(x)

    return {
        "where": (lambda xp, x, c: xp.where((x > FAR) & ~(c < 0), both(xp, x), x), 2),
        "maximum": (lambda xp, x, c: x + xp.maximum(xp.roll(x, 1) - FAR, 0), 2),
        "clip": (lambda xp, x, c: x + xp.clip(xp.roll(x, 1), FAR, 2 * FAR), 2),
        "mask": (lambda xp, x, c: x + xp.astype(c > FAR, x.dtype) * xp.roll(x, 1), 2),
        "floor": (lambda xp, x, c: x + xp.floor(x / FAR) * xp.roll(x, 1), 2),
        "checkpoint": (closing_over_data, 2),
        "loop": (
            lambda xp, x, c: xp.while_loop(lambda s: s[0] > FAR, lambda s: both(xp, s), x, 2),
            3,
        ),
        "if": (lambda xp, x, c: both(xp, x) if xp.max(x) > FAR else x * 1, MAY_BE_REFUSED),
        "if on data": (lambda xp, x, c: both(xp, x) if c[0] > FAR else x * 1, MAY_BE_REFUSED),
        "if stopped": (
            lambda xp, x, c: both(xp, x) if xp.stop_gradient(x)[0] > FAR else x * 1,
            MAY_BE_REFUSED,
        ),
        "if on a rule's result": (in_a_rule, MAY_BE_REFUSED),
        "float": (lambda xp, x, c: x + (float(c[0]) > FAR) * xp.roll(x, 1), MAY_BE_REFUSED),
        "max": (lambda xp, x, c: x + max(c[0] - FAR, 0.0) * xp.roll(x, 1), MAY_BE_REFUSED),
        "while": (
            lambda xp, x, c: xp.while_loop(lambda s: s[0] > FAR, lambda s: both(xp, s), x * 1),
            MAY_BE_REFUSED,
        ),
        "count": (lambda xp, x, c: x + xp.sum(x[x > FAR]), MAY_BE_REFUSED),
        "index": (lambda xp, x, c: x[xp.arange(6) - xp.astype(c > FAR, xp.int64)], MAY_BE_REFUSED),
        "list": (lambda xp, x, c: x + xp.asarray([c[0] > FAR]) * xp.roll(x, 1), MAY_BE_REFUSED),
    }


def autograd_code():
    import autograd.numpy as anp
    from autograd.tracer import getval

    def assigned(x, c):
        weights = np.zeros(6)
        weights[:] = c > FAR
        return x + weights * anp.roll(x, 1)

    return {
        "ufunc": (lambda x, c: x + np.heaviside(c - FAR, 0) * anp.roll(x, 1), 2),
        "function": (lambda x, c: x + (np.cumsum(c) > FAR) * anp.roll(x, 1), 2),
        "getval": (
            lambda x, c: x + anp.roll(x, 1) if getval(x)[0] > FAR else x * 1,
            MAY_BE_REFUSED,
        ),
        "cast": (
            lambda x, c: x + anp.roll(x, 1) if anp.int64(x[0]) > FAR else x * 1,
            MAY_BE_REFUSED,
        ),
        "shift": (lambda x, c: x + anp.roll(x, anp.sum(c > FAR)), MAY_BE_REFUSED),
        "asarray": (
            lambda x, c: x + anp.roll(x, 1) if np.asarray(c)[0] > FAR else x,
            MAY_BE_REFUSED,
        ),
        "assigned": (assigned, MAY_BE_REFUSED),
    }


def torch_code():
    import torch

    return {
        "tensor": (lambda x, c: x + torch.tensor([c[0] // FAR]) * x.roll(1), MAY_BE_REFUSED),
        "new_tensor": (lambda x, c: x + x.new_tensor([c[0] // FAR]) * x.roll(1), MAY_BE_REFUSED),
        "item": (lambda x, c: x + (c[0].item() > FAR) * x.roll(1), MAY_BE_REFUSED),
    }


@pytest.mark.parametrize(
    "backend", ["autograd-reverse", "autograd-forward", "torch-reverse", "jax-forward"]
)
def test_a_branch_that_no_input_takes_is_in_the_pattern_or_refused(backend):
    family = BACKENDS[backend].family.name
    own = {"autograd": autograd_code, "torch": torch_code, "jax": dict}[family]
    with adapter_of(backend) as adapter:
        for using, cases in [(None, portable()), (family, own())]:
            for name, (f, entries) in cases.items():
                if f is in_a_rule and backend.endswith("forward"):
                    continue
                try:
                    found = entries_in_the_emptiest_row(adapter, f, using)
                except UnsupportedError as error:
                    assert entries is MAY_BE_REFUSED, name
                    assert "depends on the inputs' values" in str(error), name
                    assert "@problem.sparsity" in str(error), name
                else:
                    assert found >= 2 if entries is MAY_BE_REFUSED else found == entries, name


def entries_in_the_emptiest_row(adapter, f, using):
    x, c = np.random.default_rng(0).uniform(1, 2, (2, 6))
    point = InputValues({"x": x, "c": c}, ("x",)).cast("float64")
    point = point.seeded(OPERATORS["jacobian"], (6,), 0)
    operation = sparse_operation(adapter, f, using, point)
    return np.diff(operation.read(BoundCall(operation, point).call()).matrix.indptr).min()
