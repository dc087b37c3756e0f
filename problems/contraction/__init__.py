"""A tensor contraction from an HMC sampler, where the order of the stored axes matters."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.contraction.kernels")


def _axes(source: str, target: str) -> list[int]:
    return [source.index(axis) for axis in target]


def inputs(
    rng: Generator,
    i: int = 2,
    j: int = 2,
    k: int = 37,
    l: int = 1400,  # noqa: E741 - the parameter's public name
    layout: Literal["ijkl", "ikjl", "lkji"] = "ijkl",
) -> Inputs:
    require_at_least(1, i=i, j=j, k=k, l=l)
    W = rng.normal(size=(i, j, k, l)).transpose(_axes("ijkl", layout))
    return {"W": np.ascontiguousarray(W), "v": rng.normal(size=(j, l)), "layout": layout}


@problem(
    inputs,
    wrt="W",
    sizes={"tiny": {"j": 3, "k": 4, "l": 5}, "large": {"i": 4, "j": 4, "k": 100, "l": 10_000}},
    choices=("layout",),
    name="contraction",
)
def einsum(xp: Namespace, W: Array, v: Array, layout: str) -> Array:
    """The sum of squares of C[i,k] = Σ W[i,j,k,l]·v[j,l]."""
    C = xp.einsum(f"{layout},jl->ik", W, v)
    return xp.sum(C * C)


contraction = einsum


@contraction.variant
def matmul(xp: Namespace, W: Array, v: Array, layout: str) -> Array:
    flat = xp.reshape(v, (-1,))
    C = xp.reshape(xp.transpose(W, _axes(layout, "ikjl")), (-1, len(flat))) @ flat
    return xp.sum(C * C)


@contraction.rule
def by_hand(xp: Namespace, W: Array, v: Array, layout: str) -> tuple[Array, Array]:
    C = xp.einsum(f"{layout},jl->ik", W, v)
    order = _axes("ijkl", layout)
    left = xp.transpose(2 * C[:, None, :, None], order)
    right = xp.transpose(v[None, :, None, :], order)
    return xp.sum(C * C), left * right


@contraction.rule(using="numba")
def fused(W: Array, v: Array, layout: str) -> Array:
    return kernels.LOSS_AND_GRADIENT[layout](W, v)


@contraction.rule(using="numba", op="value")
def fused_value(W: Array, v: Array, layout: str) -> Array:
    return kernels.LOSS[layout](W, v)
