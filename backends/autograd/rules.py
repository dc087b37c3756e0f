"""Forward rules that autograd lacks for its own functions."""

import math
from functools import partial
from typing import Any, final

import autograd.numpy as anp
from autograd.core import primitive_jvps
from autograd.extend import def_linear, defjvp
from autograd.scipy import special

from gradmark.backends.parts.report import Report
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Array

linalg = anp.linalg
_SlogdetResult = type(linalg.slogdet(anp.eye(1)))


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


_RULES: dict[Any, list[Function]] = {
    special.erf: [lambda g, ans, x: g * _bell(x)],
    special.erfc: [lambda g, ans, x: -g * _bell(x)],
    special.expit: [lambda g, ans, x: g * ans * (1 - ans)],
    special.logit: [lambda g, ans, x: g / (x * (1 - x))],
    special.gammaln: [lambda g, ans, x: g * special.digamma(x)],
    special.digamma: [lambda g, ans, x: g * special.polygamma(1, x)],
    linalg.solve: [_solve_for_matrix, lambda g, x, a, b: linalg.solve(a, g)],
    linalg.inv: [lambda g, ans, a: -anp.matmul(anp.matmul(ans, g), ans)],
    linalg.cholesky: [_cholesky],
    linalg.det: [lambda g, ans, a: ans * _log_determinant(g, a)],
    linalg.slogdet: [lambda g, ans, a: _SlogdetResult(0 * ans[0], _log_determinant(g, a))],
}
_LINEAR = [getattr(anp.fft, n) for n in "fft ifft rfft irfft fftn ifftn fftshift ifftshift".split()]
used: set[str] = set()  # the functions whose added rule has run


def add_forward_rules() -> None:
    """A rule of autograd's own stays, and so does one that the user adds later."""
    for function in {*_RULES, *_LINEAR} - primitive_jvps.keys():
        if function in _RULES:
            defjvp(function, *_RULES[function])
        else:
            def_linear(function)
        primitive_jvps[function] = partial(_on_first_use, function, primitive_jvps[function])


def _on_first_use(function: Any, rule: Function, *arguments: Any) -> Any:
    used.add(function.__name__)
    primitive_jvps[function] = rule
    return rule(*arguments)


@final
class AutogradReport(Report):
    def patches(self, is_native: bool) -> dict[str, Diagnostic]:
        if not is_native:  # the rules are part of `xp`
            return {}
        return {
            f"autograd-forward-{name}": Diagnostic("autograd-forward-patch", function=name)
            for name in sorted(used)
        }
