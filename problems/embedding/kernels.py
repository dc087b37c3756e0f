"""The embedding in Numba. The kernels are compiled for the width, so a row has no ragged end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from gradmark.problems import simd
from gradmark.problems.jit import inlined, kernel
from gradmark.problems.point import Host
from gradmark.problems.room import aligned, room_like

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
    def dot(left: Host, left_row: int, right: Host, right_row: int) -> Any:
        at, to = left_row * width, right_row * width
        products = simd.zeros(left, LANES)
        for d in range(0, body, LANES):
            products += simd.load(left, at + d, LANES) * simd.load(right, to + d, LANES)
        last = simd.load(left, at + body, end) * simd.load(right, to + body, end)
        return simd.total(products) + simd.total(last)

    @inlined
    def scatter(index: Host, upstream: Host, factor: Any, gradient: Host) -> Host:
        rows = index.ravel()
        for token in range(len(rows)):
            at, to = token * width, rows[token] * width
            for d in range(0, body, LANES):
                simd.add_to(gradient, to + d, factor * simd.load(upstream, at + d, LANES))
            simd.add_to(gradient, to + body, factor * simd.load(upstream, at + body, end))
        return gradient

    @kernel
    def loss(table: Host, index: Host, upstream: Host) -> float:
        total, rows = 0.0, index.ravel()
        for token in range(len(rows)):
            total += dot(table, rows[token], upstream, token)
        return total

    @kernel
    def loss_and_gradient(
        table: Host, index: Host, upstream: Host, room: Host
    ) -> tuple[float, Host]:
        gradient, total = (
            scatter(index, upstream, table.dtype.type(1), aligned(room, table.shape)),
            0.0,
        )
        for row in range(len(table)):  # the loss is linear in the table
            total += dot(table, row, gradient, row)
        return total, gradient

    @kernel
    def pull_back(table: Host, index: Host, upstream: Host, cotangent: Host, room: Host) -> Host:
        return scatter(index, upstream, cotangent[()], aligned(room, table.shape))

    return _Kernels(loss, loss_and_gradient, pull_back)


def loss(table: Host, index: Host, upstream: Host) -> Any:
    return _for_width(table.shape[1]).loss(table, index, upstream)


def loss_and_gradient(table: Host, index: Host, upstream: Host) -> Any:
    room = room_like(table, zeroed=True)
    return _for_width(table.shape[1]).loss_and_gradient(table, index, upstream, room)


def pull_back(table: Host, index: Host, upstream: Host, cotangent: Host) -> Any:
    room = room_like(table, zeroed=True)
    return _for_width(table.shape[1]).pull_back(table, index, upstream, cotangent, room)
