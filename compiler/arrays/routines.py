"""The operations that BLAS and LAPACK do, on stacks of matrices with equal leading axes."""

from gradmark.compiler.arrays.node import Tensor


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    return Tensor("matrix_product", (a, b), (*a.shape[:-1], b.shape[-1]), a.dtype)


def triangular_solve(a: Tensor, b: Tensor, is_lower: bool, has_unit_diagonal: bool) -> Tensor:
    """The x of `a @ x == b`, from one triangle of a. Only b gets a gradient."""
    return Tensor("triangular_solve", (a, b), b.shape, b.dtype, (is_lower, has_unit_diagonal))


def cholesky(a: Tensor) -> Tensor:
    """The lower factor, from the lower triangle. It has no gradient.

    Its upper triangle is zero, and its lower one is NaN unless a is positive definite.
    """
    return Tensor("cholesky", (a,), a.shape, a.dtype)


def lu(a: Tensor) -> Tensor:
    """Both factors of a square matrix with its rows reordered, as one. It has no gradient.

    A further, last row tells which row of a each of their product's rows is.
    """
    return Tensor("lu", (a,), (*a.shape[:-2], a.shape[-2] + 1, a.shape[-1]), a.dtype)
