"""The contraction in Numba. Each layout is read, and its gradient written, in stored order."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels import simd
from gradmark.problems.kernels.aligned_buffers import aligned, padded_like
from gradmark.problems.kernels.jit import kernel

# Of W, v and the buffer for the gradient.
Kernel = Callable[[NumpyArray, NumpyArray, NumpyArray], tuple[float, NumpyArray]]


@kernel
def _dot(a: NumpyArray, b: NumpyArray) -> float:
    total: float = a.dtype.type(0)
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@kernel
def _scale_into(out: NumpyArray, factor: float, a: NumpyArray) -> None:
    for n in range(len(a)):
        out[n] = factor * a[n]


@cache
def _for_rows_along_l(j_first: bool, with_gradient: bool) -> Kernel:
    """For `ijkl` (`j_first`) and `ikjl`: each entry of C is a few dot products of whole rows."""

    @kernel
    def row(W: NumpyArray, i: int, j: int, k: int) -> NumpyArray:
        return W[i, j, k] if j_first else W[i, k, j]  # type: ignore[no-any-return]

    @kernel
    def run(W: NumpyArray, v: NumpyArray, buffer: NumpyArray) -> tuple[float, NumpyArray]:
        gradient = aligned(buffer, W.shape) if with_gradient else W
        loss = 0.0
        for i in range(W.shape[0]):
            for k in range(W.shape[2 if j_first else 1]):
                C = W.dtype.type(0)
                for j in range(len(v)):
                    C += _dot(row(W, i, j, k), v[j])
                loss += C * C
                if with_gradient:
                    for j in range(len(v)):
                        _scale_into(row(gradient, i, j, k), C + C, v[j])
        return loss, gradient

    return run


@cache
def _for_l_first(period: int, with_gradient: bool) -> Kernel:
    """For `lkji`, whose rows are short: v is spread over a `period` of j × i, which repeats."""
    lanes = math.gcd(period, 8)

    @kernel
    def run(W: NumpyArray, v: NumpyArray, buffer: NumpyArray) -> tuple[float, NumpyArray]:
        gradient = aligned(buffer, W.shape) if with_gradient else W
        ls, ks, js, is_ = W.shape
        spread, parts = np.empty((ls, js, is_), W.dtype), np.zeros((ks, js, is_), W.dtype)
        for j in range(js):
            for i in range(is_):
                for last in range(ls):
                    spread[last, j, i] = v[j, last]
        for last in range(ls):
            for at in range(0, period, lanes):
                weights = simd.load(spread, last * period + at, lanes)
                for k in range(ks):
                    entries = simd.load(W, (last * ks + k) * period + at, lanes)
                    simd.add_to(parts, k * period + at, weights * entries)
        loss = 0.0
        for k in range(ks):
            for i in range(is_):
                C = parts[k, :, i].sum()
                loss += C * C
                for j in range(js):
                    parts[k, j, i] = C + C
        for last in range(ls if with_gradient else 0):
            for at in range(0, period, lanes):
                weights = simd.load(spread, last * period + at, lanes)
                for k in range(ks):
                    entries = weights * simd.load(parts, k * period + at, lanes)
                    simd.store(gradient, (last * ks + k) * period + at, entries)
        return loss, gradient

    return run


def _chosen(W: NumpyArray, layout: str, with_gradient: bool) -> Kernel:
    if layout == "lkji":
        return _for_l_first(W.shape[2] * W.shape[3], with_gradient)
    return _for_rows_along_l(layout == "ijkl", with_gradient)


def loss(W: NumpyArray, v: NumpyArray, layout: str) -> float:
    return _chosen(W, layout, False)(W, v, v[0])[0]


def loss_and_gradient(W: NumpyArray, v: NumpyArray, layout: str) -> tuple[float, NumpyArray]:
    return _chosen(W, layout, True)(W, v, padded_like(W))
