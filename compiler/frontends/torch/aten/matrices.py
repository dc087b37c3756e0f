"""`torch.linalg`: factors, solves, inverses and determinants.

PyTorch reports a matrix that is singular, or not positive definite, in a result named `info`. Here
that is always zero, and such a matrix is an error. So code that asks for `info` is refused.
"""

from typing import Any

import numpy as np

from gradmark.compiler.arrays import linalg, shaping, symbolic, tensors
from gradmark.compiler.arrays.indexing import matrix_transpose
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.products import matmul
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import cast
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, where
from gradmark.compiler.frontends.torch.requirements import require


def no_fault(a: Tensor) -> Tensor:
    return tensors.broadcast_to(cast(0, np.int32), a.shape[:-2])


def factors_kept(a: Tensor) -> tuple[Tensor, Tensor]:
    """They stand for the factors and pivots that PyTorch keeps for its own reverse pass.

    That pass uses them only through operations that are refused.
    """
    return held(a), tensors.broadcast_to(cast(0, np.int32), a.shape[:-1])


def _pivots(a: Tensor) -> Tensor:
    return shaping.diagonal(linalg.lu(held(a))[0], 0, -2, -1)


def _require_regular(a: Tensor) -> None:
    require(_pivots(a) != 0, "a matrix is singular")


@aten("_linalg_check_errors")
def check_errors(info: Tensor, name: str, is_matrix: bool) -> None:
    require(info == 0, f"{name} has failed")


@aten("linalg_cholesky_ex", layout="other")
def cholesky(a: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    """It reads one triangle, but its gradient is symmetric."""
    factor = linalg.cholesky(ruled(a.mT if upper else a, (a + a.mT) / 2))
    require(shaping.diagonal(factor, 0, -2, -1) > 0, "a matrix is not positive definite")
    return factor.mT if upper else factor, no_fault(a)


@aten("linalg_solve_triangular", layout="other")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return matrix_transpose(linalg.solve_triangular(a.mT, b.mT, upper, unitriangular))
    return linalg.solve_triangular(a, b, not upper, unitriangular)


def _with_full_gradient(factor: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """The lower factor with no gradient, and the tangent of its product with its transpose.

    PyTorch gives a gradient to both triangles of the factor, although it reads only one.
    """
    lower = factor.mT if upper else factor
    half = matmul(lower, held(lower).mT)
    return held(lower), half + half.mT


def _solved_by(lower: Tensor, b: Tensor) -> Tensor:
    once = linalg.solve_triangular(lower, b, is_lower=True)
    return linalg.solve_triangular(lower.mT, once, is_lower=False)


@aten("cholesky_solve", layout="other")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    check_same_dtype(b, factor)
    lower, change = _with_full_gradient(factor, upper)
    x = _solved_by(lower, b)
    return ruled(x, _solved_by(lower, b - matmul(change, held(x)))) if factor.moves else x


@aten("cholesky_inverse", layout="other")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    require(shaping.diagonal(factor, 0, -2, -1) != 0, "a matrix is singular")
    return cholesky_solve(shaping.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


@aten("_linalg_solve_ex", layout="other")
def solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> Any:
    check_same_dtype(a, b)
    system = a if left else a.mT
    _require_regular(system)
    if b.ndim == 1 or symbolic.shapes_agree(b.shape, a.shape[:-1]):
        x = linalg.solve(system, b[..., None])[..., 0]
    else:
        x = linalg.solve(system, b) if left else linalg.solve(system, b.mT).mT
    return x, *factors_kept(a), no_fault(a)


@aten("linalg_inv_ex", layout="other")
def inverse(a: Tensor, check_errors: bool = False) -> Any:
    _require_regular(a)
    return linalg.inv(a), no_fault(a)


@aten("_linalg_det", layout="other")
def determinant(a: Tensor) -> Any:
    """Where a pivot is exactly zero, PyTorch's gradient is zero, and not the cofactors."""
    value = linalg.det(a)
    if a.moves and a.shape[-1] > 1:
        is_singular = tensors.reduce("sum", _pivots(a) == 0, -1) > 0
        value = ruled(value, where(is_singular, 0, value))
    return value, *factors_kept(a)


@aten("_linalg_slogdet", layout="other")
def log_determinant(a: Tensor) -> Any:
    return *linalg.slogdet(a), *factors_kept(a)
