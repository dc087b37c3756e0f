"""A tensor contraction from an HMC sampler, where the order of the stored axes matters."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.contraction.kernels")
cuda = LazyModule("gradmark.problems.contraction.cuda")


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


def _pulled_to_W(xp: Namespace, cotangent: Array, v: Array, layout: str) -> Array:
    order = _axes("ijkl", layout)
    left = xp.transpose(cotangent[:, None, :, None], order)
    return left * xp.transpose(v[None, :, None, :], order)


@contraction.variant
def matmul(xp: Namespace, W: Array, v: Array, layout: str) -> Array:
    flat = xp.reshape(v, (-1,))
    C = xp.reshape(xp.transpose(W, _axes(layout, "ikjl")), (-1, len(flat))) @ flat
    return xp.sum(C * C)


@contraction.variant
def custom_vjp(xp: Namespace, W: Array, v: Array, layout: str) -> Array:
    def contract(W: Array, v: Array) -> Array:
        return xp.einsum(f"{layout},jl->ik", W, v)

    ruled = xp.custom_vjp(contract)
    ruled.defvjp(
        lambda W, v: (contract(W, v), v),
        lambda v, cotangent: (_pulled_to_W(xp, cotangent, v, layout), None),
    )
    C = ruled(W, v)
    return xp.sum(C * C)


@contraction.rule
def by_hand(xp: Namespace, W: Array, v: Array, layout: str) -> tuple[Array, Array]:
    C = xp.einsum(f"{layout},jl->ik", W, v)
    return xp.sum(C * C), _pulled_to_W(xp, 2 * C, v, layout)


@contraction.rule(using="numba")
def fused(W: Array, v: Array, layout: str) -> Array:
    return kernels.loss_and_gradient(W, v, layout)


@contraction.rule(using="numba", device="cuda")
def on_cuda(W: Array, v: Array, layout: str) -> Array:
    return cuda.loss_and_gradient(W, v, layout)


@contraction.rule(using="numba", op="value")
def fused_value(W: Array, v: Array, layout: str) -> Array:
    return kernels.loss(W, v, layout)


@contraction.cost
def least(W: Array, v: Array) -> dict[str, int]:
    return {"flops": 3 * W.size, "bytes": 2 * W.nbytes + v.nbytes}
