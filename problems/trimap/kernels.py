"""TriMap in Numba. A block of triplets is gathered, worked on in vectors, and scattered.

The kernels are compiled for the embedding's `dim`, so that a point is one load or one addition.
They hold a block and a copy of the points for each thread, and nothing as long as the triplets.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels import simd
from gradmark.problems.kernels.jit import inlined, kernel, threaded

BLOCK = 256
MIN_TRIPLETS_PER_THREAD = 4096  # triplets; fewer do not pay for waking it


def loss(Y: NumpyArray, i: NumpyArray, j: NumpyArray, k: NumpyArray, w: NumpyArray) -> float:
    return float(_chosen(Y, w, with_gradient=False)(Y, i, j, k, w)[0])


def loss_and_gradient(
    Y: NumpyArray, i: NumpyArray, j: NumpyArray, k: NumpyArray, w: NumpyArray
) -> Any:
    return _chosen(Y, w, with_gradient=True)(Y, i, j, k, w)


def _chosen(Y: NumpyArray, w: NumpyArray, with_gradient: bool) -> Callable[..., Any]:
    threads = min(numba.config.NUMBA_NUM_THREADS, len(w) // MIN_TRIPLETS_PER_THREAD)
    return _whole(Y.shape[1], with_gradient, max(threads, 1))


@cache
def _whole(dim: int, with_gradient: bool, threads: int) -> Callable[..., Any]:
    add_part = _part(dim, with_gradient)

    @inlined
    def collect(tables: NumpyArray, rows: int) -> NumpyArray:
        gradient = np.empty((rows * with_gradient, dim), tables.dtype)
        for row in range(len(gradient)):
            summed = simd.zeros(tables, dim)
            for part in range(threads):
                summed += simd.load(tables, (part * rows + row) * 2 * dim + dim, dim)
            simd.store(gradient, row * dim, summed)
        return gradient

    @kernel
    def alone(
        Y: NumpyArray, i: NumpyArray, j: NumpyArray, k: NumpyArray, w: NumpyArray
    ) -> tuple[float, NumpyArray]:
        tables = np.empty((1, 2 * Y.size * with_gradient), Y.dtype)
        return add_part(Y, i, j, k, w, 0, len(w), tables[0]) / len(w), collect(tables, len(Y))

    @threaded
    def together(
        Y: NumpyArray, i: NumpyArray, j: NumpyArray, k: NumpyArray, w: NumpyArray
    ) -> tuple[float, NumpyArray]:
        tables, total = np.empty((threads, 2 * Y.size * with_gradient), Y.dtype), 0.0
        for part in numba.prange(threads):
            first, last = len(w) * part // threads, len(w) * (part + 1) // threads
            total += add_part(Y, i, j, k, w, first, last, tables[part])
        return total / len(w), collect(tables, len(Y))

    return alone if threads == 1 else together


def _part(dim: int, with_gradient: bool) -> Callable[..., float]:
    """A thread's `table` holds each point beside its gradient: one cache miss fetches both."""
    stride = dim * (1 + with_gradient)

    @inlined
    def gather(
        points: NumpyArray,
        i: NumpyArray,
        j: NumpyArray,
        k: NumpyArray,
        near: NumpyArray,
        far: NumpyArray,
    ) -> None:
        for t in range(len(i)):
            anchor = simd.load(points, i[t] * stride, dim)
            simd.store(near, t * dim, anchor - simd.load(points, j[t] * stride, dim))
            simd.store(far, t * dim, anchor - simd.load(points, k[t] * stride, dim))

    @inlined
    def weigh(w: NumpyArray, factor: float, near: NumpyArray, far: NumpyArray) -> float:
        """Returns the loss, and turns the differences into the gradients of j and k."""
        one, total = w.dtype.type(1), w.dtype.type(0)
        for t in range(len(w)):
            a = b = one
            for d in range(dim):
                a += near[t * dim + d] * near[t * dim + d]
                b += far[t * dim + d] * far[t * dim + d]
            share = one / (a + b)
            total += w[t] * share * a
            if with_gradient:
                c = factor * w[t] * share * share
                for d in range(dim):
                    near[t * dim + d] *= -c * b
                    far[t * dim + d] *= c * a
        return float(total)

    @inlined
    def scatter(
        i: NumpyArray,
        j: NumpyArray,
        k: NumpyArray,
        near: NumpyArray,
        far: NumpyArray,
        table: NumpyArray,
    ) -> None:
        """The sums of i and j stay in registers for as long as they repeat."""
        anchor, inlier, zero = i[0], j[0], simd.zeros(table, dim)
        on_anchor = on_inlier = zero
        for t in range(len(i)):
            if j[t] != inlier or i[t] != anchor:
                simd.add_to(table, inlier * stride + dim, on_inlier)
                on_anchor -= on_inlier
                inlier, on_inlier = j[t], zero
                if i[t] != anchor:
                    simd.add_to(table, anchor * stride + dim, on_anchor)
                    anchor, on_anchor = i[t], zero
                simd.prefetch(i, t + BLOCK)  # so that memory is not idle until the next gather
                simd.prefetch(j, t + BLOCK)
                simd.prefetch(k, t + BLOCK)
            push = simd.load(far, t * dim, dim)
            simd.add_to(table, k[t] * stride + dim, push)
            on_inlier += simd.load(near, t * dim, dim)
            on_anchor -= push
        simd.add_to(table, inlier * stride + dim, on_inlier)
        simd.add_to(table, anchor * stride + dim, on_anchor - on_inlier)

    @kernel
    def add_part(
        Y: NumpyArray,
        i: NumpyArray,
        j: NumpyArray,
        k: NumpyArray,
        w: NumpyArray,
        first: int,
        last: int,
        table: NumpyArray,
    ) -> float:
        near, far = np.empty(BLOCK * dim, Y.dtype), np.empty(BLOCK * dim, Y.dtype)
        points, total = table if with_gradient else Y.ravel(), 0.0
        for row in range(len(Y) * with_gradient):
            simd.store(table, row * stride, simd.load(Y, row * dim, dim))
            simd.store(table, row * stride + dim, simd.zeros(Y, dim))
        for start in range(first, last, BLOCK):
            block = slice(start, min(start + BLOCK, last))
            gather(points, i[block], j[block], k[block], near, far)
            total += weigh(w[block], Y.dtype.type(2 / len(w)), near, far)
            if with_gradient:
                scatter(i[block], j[block], k[block], near, far, table)
        return total

    return add_part
