"""The embedding in Numba. The kernels are compiled for the width, so a row has no ragged end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from gradmark.problems.inputs.values import NumpyArray
from gradmark.problems.kernels import simd
from gradmark.problems.kernels.aligned_buffers import aligned, padded_like
from gradmark.problems.kernels.jit import inlined, kernel

LANES = 8


@dataclass(frozen=True)
class _Kernels:
    loss: Callable[..., Any]
    loss_and_gradient: Callable[..., Any]
    pull_back: Callable[..., Any]


@cache
def _for_width(width: int) -> _Kernels:
    end = (width - 1) % LANES + 1  # the last vector's lanes
    body = width - end

    @inlined
    def dot(left: NumpyArray, left_row: int, right: NumpyArray, right_row: int) -> Any:
        at, to = left_row * width, right_row * width
        products = simd.zeros(left, LANES)
        for d in range(0, body, LANES):
            products += simd.load(left, at + d, LANES) * simd.load(right, to + d, LANES)
        last = simd.load(left, at + body, end) * simd.load(right, to + body, end)
        return simd.total(products) + simd.total(last)

    @inlined
    def scatter(
        index: NumpyArray, upstream: NumpyArray, factor: Any, gradient: NumpyArray
    ) -> NumpyArray:
        rows = index.ravel()
        for token in range(len(rows)):
            at, to = token * width, rows[token] * width
            for d in range(0, body, LANES):
                simd.add_to(gradient, to + d, factor * simd.load(upstream, at + d, LANES))
            simd.add_to(gradient, to + body, factor * simd.load(upstream, at + body, end))
        return gradient

    @kernel
    def loss(table: NumpyArray, index: NumpyArray, upstream: NumpyArray) -> float:
        total, rows = 0.0, index.ravel()
        for token in range(len(rows)):
            total += dot(table, rows[token], upstream, token)
        return total

    @kernel
    def loss_and_gradient(
        table: NumpyArray, index: NumpyArray, upstream: NumpyArray, buffer: NumpyArray
    ) -> tuple[float, NumpyArray]:
        gradient, total = (
            scatter(index, upstream, table.dtype.type(1), aligned(buffer, table.shape)),
            0.0,
        )
        for row in range(len(table)):  # the loss is linear in the table
            total += dot(table, row, gradient, row)
        return total, gradient

    @kernel
    def pull_back(
        table: NumpyArray,
        index: NumpyArray,
        upstream: NumpyArray,
        cotangent: NumpyArray,
        buffer: NumpyArray,
    ) -> NumpyArray:
        return scatter(index, upstream, cotangent[()], aligned(buffer, table.shape))

    return _Kernels(loss, loss_and_gradient, pull_back)


def loss(table: NumpyArray, index: NumpyArray, upstream: NumpyArray) -> Any:
    return _for_width(table.shape[1]).loss(table, index, upstream)


def loss_and_gradient(table: NumpyArray, index: NumpyArray, upstream: NumpyArray) -> Any:
    buffer = padded_like(table, zeroed=True)
    return _for_width(table.shape[1]).loss_and_gradient(table, index, upstream, buffer)


def pull_back(
    table: NumpyArray, index: NumpyArray, upstream: NumpyArray, cotangent: NumpyArray
) -> Any:
    buffer = padded_like(table, zeroed=True)
    return _for_width(table.shape[1]).pull_back(table, index, upstream, cotangent, buffer)
