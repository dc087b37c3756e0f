"""What the PyTorch front end refuses, what a kernel raises, and what a trace leaves as it was."""

import contextlib
import random
import traceback

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_programs import assert_as_pytorch, by_pytorch, normal, traced, values, with_a_loss

from gradmark import UnsupportedError
from gradmark.compiler.compiling import Fused

X, INDICES = normal(4, 3), np.array([2, 0, 2, 1])
OUTSIDE = torch.ones(3, dtype=torch.float64)


def caught(x, i):
    try:
        return x.topk(2).values
    except Exception:  # noqa: BLE001 - as a user's code may
        return x


def caught_in_python(x, i):
    with contextlib.suppress(Exception):
        x = x / x.max().item()
    return x


def sets_data(x, i):
    z = x.clone()
    z.data = x.round()
    return z


REFUSED = {
    "random numbers": lambda x, i: x + torch.randn(3),
    "random numbers .*bernoulli": lambda x, i: F.dropout(x),
    "Python's or NumPy's generator": lambda x, i: x * random.random() * np.random.rand(),
    "needs a tensor's numbers": lambda x, i: x * x.sum().item(),
    "as `if`": lambda x, i: x if x.sum() > 0 else -x,
    r"\.numpy\(\)": lambda x, i: x * np.exp(x.detach().numpy()),
    "a mask, whose shape": lambda x, i: x[x > 0],
    "nonzero, whose shape": lambda x, i: x.nonzero(),
    "convolution": lambda x, i: F.conv1d(x[None], x[None]),
    "PyTorch's topk": caught,
    "a sort of 72 entries": lambda x, i: x.repeat(1, 24).sort(stable=True),
    "unless it has stable=True": lambda x, i: x.repeat(1, 6).sort(),
    "cholesky_ex, unless": lambda x, i: torch.linalg.cholesky_ex(x[:3]),
    "inv_ex, unless": lambda x, i: torch.linalg.inv_ex(x[:3]),
    "solve_ex, unless": lambda x, i: torch.linalg.solve_ex(x[:3], x[0]),
    "fill_diagonal_ that wraps": lambda x, i: x[:, :2].clone().fill_diagonal_(0, wrap=True),
    r"\.item\(\)": caught_in_python,
    "float16": lambda x, i: x.half(),
    "complex": lambda x, i: x * 1j,
    "device meta": lambda x, i: x.to("meta"),
    "in place to an argument": lambda x, i: i.add_(1),
    "to an argument or": lambda x, i: x.detach()[0].zero_(),
    "from outside the function": lambda x, i: OUTSIDE[1:].mul_(2),
    "with NumPy": lambda x, i: torch.from_numpy(X).zero_(),
    "through a tensor's .data": lambda x, i: x.exp().data.clamp_(max=1),
    "assignment to a tensor's .data": sets_data,
    "running statistics": lambda x, i: F.batch_norm(x, OUTSIDE, OUTSIDE, training=True),
    "as_strided": lambda x, i: x.as_strided((2,), (2,)),
}


def settings():
    states = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]
    switches = torch.backends.mkldnn.enabled, torch.backends.cuda.flash_sdp_enabled()
    return repr((states, switches, torch.is_grad_enabled(), OUTSIDE, OUTSIDE._version))


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_says_what_and_changes_nothing(words):
    before = settings()
    with pytest.raises(UnsupportedError, match=words):
        traced(with_a_loss(REFUSED[words]), [X, INDICES])
    assert settings() == before


def test_a_refusal_has_the_users_line():
    f = REFUSED["convolution"]
    with pytest.raises(UnsupportedError) as raised:
        traced(with_a_loss(f), [X, INDICES])
    frames = [(it.filename, it.lineno) for it in traceback.extract_tb(raised.tb)]
    assert (__file__, f.__code__.co_firstlineno) in frames


ERRORS = {
    "subscript": lambda x, i: x[i + 2],
    "subscript from the end": lambda x, i: x[i - 5],
    "one number": lambda x, i: x[i[0] + 2],
    "index_select": lambda x, i: x.index_select(0, i - 1),
    "gather": lambda x, i: x.gather(1, i[:, None] - 1),
    "embedding": lambda x, i: F.embedding(i - 1, x),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i - 1),
    "index_put": lambda x, i: x.index_put((i + 2,), x),
    "index_add": lambda x, i: x.index_add(0, i - 1, x),
    "scatter": lambda x, i: x.scatter(1, i[:, None] - 1, 0),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[:, None] - 1, x, "amax"),
    "one_hot": lambda x, i: x * F.one_hot(i + 1, 3),
    "a scale": lambda x, i: torch.distributions.Normal(0.0, x).log_prob(x),
    "a support": lambda x, i: torch.distributions.Exponential(1.0).log_prob(x),
    "a variance": lambda x, i: F.gaussian_nll_loss(x, x, x),
    "a probability": lambda x, i: F.binary_cross_entropy(x, x.sigmoid()),
    "cholesky": lambda x, i: torch.linalg.cholesky(-x.T @ x),
    "inverse": lambda x, i: x[[0, 1, 1]].inverse(),
    "a divisor": lambda x, i: 3 // i,
    "dtypes": lambda x, i: x @ x.T.float(),
}


@pytest.mark.parametrize("name", ERRORS)
def test_it_raises_where_pytorch_does(name):
    with pytest.raises((IndexError, ValueError, RuntimeError)):
        by_pytorch(ERRORS[name], [X, INDICES], 1)
    with pytest.raises((IndexError, ValueError, RuntimeError)):
        values(ERRORS[name], X, INDICES)


def test_a_count_beyond_minlength_is_an_error_and_not_lost():
    with pytest.raises(IndexError):
        values(lambda x, i: i.bincount(minlength=2), X, INDICES)


def test_a_trace_inside_no_grad_still_has_a_gradient():
    with torch.no_grad():
        assert traced(lambda x: [x.exp()], [X])[0].moves


class Keeps(nn.Module):
    mask = last = None

    def forward(self, x):
        if self.mask is None:
            self.mask = torch.ones(4, 3).tril()
        self.last = x
        return x * self.mask


def test_a_constant_that_a_module_keeps_serves_after_the_trace():
    module = Keeps()
    for _ in range(2):
        assert_as_pytorch(module, X)
    traced(with_a_loss(module), [X])
    with pytest.raises(UnsupportedError, match="an earlier call has left behind"):
        traced(lambda x: [x + module.last], [X])


@pytest.mark.parametrize("name", ["subscript", "cross_entropy", "index_add", "a scale"])
def test_machine_code_raises_too(name):
    fused = Fused(lambda *given: [ERRORS[name](*given).sum()], 1, "float64", "torch")
    with pytest.raises((IndexError, ValueError)):
        fused(X, INDICES)
