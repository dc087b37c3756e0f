"""A matrix product. The loss squares it, since a compiler can fold a plain sum's cotangent away."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.gemm.kernels")


def inputs(rng: Generator, m: int = 100, k: int = 100, n: int = 100) -> Inputs:
    require_at_least(1, m=m, k=k, n=n)
    return {"W": rng.normal(size=(m, k)), "x": rng.normal(size=(k, n))}


@problem(
    inputs,
    wrt="W",
    sizes={"tiny": {"m": 4, "k": 5, "n": 3}, "large": {"m": 2000, "k": 2000, "n": 2000}},
)
def gemm(xp: Namespace, W: Array, x: Array) -> Array:
    """The sum of squares of the matrix product W·x."""
    product = W @ x
    return xp.sum(product * product)


@gemm.variant
def einsum(xp: Namespace, W: Array, x: Array) -> Array:
    product = xp.einsum("mk,kn->mn", W, x)
    return xp.sum(product * product)


@gemm.variant
def custom_vjp(xp: Namespace, W: Array, x: Array) -> Array:
    multiply = xp.custom_vjp(lambda W, x: W @ x)
    multiply.defvjp(lambda W, x: (W @ x, x), lambda x, cotangent: (cotangent @ x.T, None))
    product = multiply(W, x)
    return xp.sum(product * product)


@gemm.rule
def by_hand(xp: Namespace, W: Array, x: Array) -> tuple[Array, Array]:
    product = W @ x
    return xp.sum(product * product), (2 * product) @ x.T


@gemm.rule(using="numba")
def blas(W: Array, x: Array) -> Array:
    return kernels.blas_loss_and_gradient(W, x)


@gemm.rule(using="numba")
def loops(W: Array, x: Array) -> Array:
    return kernels.looped_loss_and_gradient(W, x)


@gemm.rule(using="numba", op="value")
def blas_value(W: Array, x: Array) -> Array:
    return kernels.blas_loss(W, x)


@gemm.cost
def least(W: Array, x: Array) -> dict[str, int]:
    return {"flops": 4 * W.size * x.shape[1], "bytes": 2 * W.nbytes + x.nbytes}
