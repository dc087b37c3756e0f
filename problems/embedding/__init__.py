"""An embedding look-up, whose gradient is exactly the scatter of an embedding's backward pass."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.embedding.kernels")
cuda = LazyModule("gradmark.problems.embedding.cuda")


def inputs(
    rng: Generator,
    vocab: int = 522,
    width: int = 50,
    batch: int = 1000,
    length: int = 5,
    indices: Literal["uniform", "zipf", "same"] = "uniform",
) -> Inputs:
    require_at_least(1, vocab=vocab, width=width, batch=batch, length=length)
    frequency = {
        "uniform": np.ones(vocab),
        "zipf": 1 / np.arange(1, vocab + 1),
        "same": np.arange(vocab) == rng.integers(vocab),
    }[indices]
    return {
        "table": rng.normal(size=(vocab, width)),
        "index": rng.choice(vocab, size=(batch, length), p=frequency / frequency.sum()),
        "upstream": rng.normal(size=(batch, length, width)),
    }


@problem(
    inputs,
    wrt="table",
    sizes={
        "tiny": {"vocab": 7, "width": 3, "batch": 4},
        "large": {"vocab": 50_000, "width": 256, "batch": 256, "length": 256},
    },
)
def embedding(xp: Namespace, table: Array, index: Array, upstream: Array) -> Array:
    """Σ table[index]·upstream, where duplicate indices make the scatter slow."""
    return xp.sum(xp.take(table, index, axis=0) * upstream)


@embedding.rule
def scatter_add(xp: Namespace, table: Array, index: Array, upstream: Array) -> tuple[Array, Array]:
    gradient = xp.scatter_add(xp.zeros_like(table), index, upstream)
    return xp.sum(table * gradient), gradient  # the loss is linear in the table


@embedding.rule(using="numpy")
def row_by_row(table: Array, index: Array, upstream: Array) -> tuple[Array, Array]:
    gradient = np.zeros_like(table)
    for row, addend in zip(index.ravel().tolist(), upstream.reshape(index.size, -1), strict=True):
        gradient[row] += addend
    return np.vdot(table, gradient), gradient


@embedding.rule(using="numba")
def element_wise(table: Array, index: Array, upstream: Array) -> Array:
    return kernels.loss_and_gradient(table, index, upstream)


@embedding.rule(using="numba", device="cuda")
def on_cuda(table: Array, index: Array, upstream: Array) -> Array:
    return cuda.loss_and_gradient(table, index, upstream)


@embedding.rule(using="numba", op="value")
def element_wise_value(table: Array, index: Array, upstream: Array) -> Array:
    return kernels.loss(table, index, upstream)


@embedding.rule(op="pullback")
def scatter_add_pullback(
    xp: Namespace, table: Array, index: Array, upstream: Array, cotangent: Array
) -> Array:
    return cotangent * xp.scatter_add(xp.zeros_like(table), index, upstream)


@embedding.rule(using="numba", op="pullback")
def element_wise_pullback(table: Array, index: Array, upstream: Array, cotangent: Array) -> Array:
    return kernels.pull_back(table, index, upstream, cotangent)


@embedding.cost
def least(table: Array, index: Array, upstream: Array) -> dict[str, int]:
    read = len(np.unique(index)) * table[0].nbytes
    return {
        "flops": upstream.size + 2 * min(table.size, upstream.size),
        "bytes": upstream.nbytes + 4 * index.size + table.nbytes + read,
    }
