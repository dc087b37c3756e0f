"""The contraction in Numba. Each layout is read, and its gradient written, in stored order."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gradmark.problems import simd
from gradmark.problems.jit import kernel
from gradmark.problems.point import Host
from gradmark.problems.room import aligned, room_like

Kernel = Callable[[Host, Host, Host], tuple[float, Host]]  # of W, v and the room for the gradient


@kernel
def _dot(a: Host, b: Host) -> float:
    total: float = a.dtype.type(0)
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@kernel
def _scale_into(out: Host, factor: float, a: Host) -> None:
    for n in range(len(a)):
        out[n] = factor * a[n]


@cache
def _for_rows_along_l(j_first: bool, with_gradient: bool) -> Kernel:
    """For `ijkl` (`j_first`) and `ikjl`: each entry of C is a few dot products of whole rows."""

    @kernel
    def row(W: Host, i: int, j: int, k: int) -> Host:
        return W[i, j, k] if j_first else W[i, k, j]  # type: ignore[no-any-return]

    @kernel
    def run(W: Host, v: Host, room: Host) -> tuple[float, Host]:
        gradient = aligned(room, W.shape) if with_gradient else W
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
    def run(W: Host, v: Host, room: Host) -> tuple[float, Host]:
        gradient = aligned(room, W.shape) if with_gradient else W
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


def _chosen(W: Host, layout: str, with_gradient: bool) -> Kernel:
    if layout == "lkji":
        return _for_l_first(W.shape[2] * W.shape[3], with_gradient)
    return _for_rows_along_l(layout == "ijkl", with_gradient)


def loss(W: Host, v: Host, layout: str) -> float:
    return _chosen(W, layout, False)(W, v, v[0])[0]


def loss_and_gradient(W: Host, v: Host, layout: str) -> tuple[float, Host]:
    return _chosen(W, layout, True)(W, v, room_like(W))
