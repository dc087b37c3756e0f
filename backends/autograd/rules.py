"""Forward rules that autograd lacks for its own functions."""

import math
from typing import Any

import autograd.numpy as anp
from autograd.extend import def_linear, defjvp
from autograd.scipy import special

from gradmark.problems.types import Array

linalg = anp.linalg


def _transposed(a: Array) -> Array:
    return anp.swapaxes(a, -1, -2)


def _solve_for_matrix(g: Array, x: Array, a: Array, b: Array) -> Array:
    return -linalg.solve(a, anp.matmul(g, x) if anp.ndim(b) > 1 else anp.dot(g, x))


def _cholesky(g: Array, lower: Array, a: Array) -> Array:
    inner = linalg.solve(lower, _transposed(linalg.solve(lower, (g + _transposed(g)) / 2)))
    return anp.matmul(lower, anp.tril(inner) - inner * anp.eye(a.shape[-1], dtype=a.dtype) / 2)


def _log_determinant(g: Array, a: Array) -> Array:
    return anp.sum(_transposed(linalg.inv(a)) * g, axis=(-2, -1))


def _bell(x: Array) -> Any:
    return 2 / math.sqrt(math.pi) * anp.exp(-x * x)


def add_forward_rules() -> None:
    defjvp(special.erf, lambda g, ans, x: g * _bell(x))
    defjvp(special.erfc, lambda g, ans, x: -g * _bell(x))
    defjvp(special.expit, lambda g, ans, x: g * ans * (1 - ans))
    defjvp(special.logit, lambda g, ans, x: g / (x * (1 - x)))
    defjvp(special.gammaln, lambda g, ans, x: g * special.digamma(x))
    defjvp(special.digamma, lambda g, ans, x: g * special.polygamma(1, x))
    defjvp(linalg.solve, _solve_for_matrix, lambda g, x, a, b: linalg.solve(a, g))
    defjvp(linalg.inv, lambda g, ans, a: -anp.matmul(anp.matmul(ans, g), ans))
    defjvp(linalg.cholesky, _cholesky)
    defjvp(linalg.det, lambda g, ans, a: ans * _log_determinant(g, a))
    defjvp(linalg.slogdet, lambda g, ans, a: type(ans)(0 * ans[0], _log_determinant(g, a)))
    for name in "fft ifft rfft irfft fftn ifftn fftshift ifftshift".split():
        def_linear(getattr(anp.fft, name))
