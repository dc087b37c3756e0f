"""`torch.linalg`, as `xp.linalg`. A bad matrix is left to the framework that runs it."""

from typing import Any

from gradmark.compiler.arrays import calls, refusals, shaping, symbolic, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.torch.aten.matrices import factors_kept, no_fault
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.registry import kept


@kept("tril")
def lower_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return whole.triangle(x, True, diagonal)


@kept("triu")
def upper_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return whole.triangle(x, False, diagonal)


@kept("_linalg_check_errors")
def check_errors(info: Tensor, name: str, is_matrix: bool) -> None:
    return None


@kept("linalg_cholesky_ex")
def cholesky(a: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    factor = whole.cholesky(whole.mirrored(a, is_lower=not upper))
    return factor.mT if upper else factor, no_fault(a)


@kept("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    if left:
        return whole.solve_triangular(a, b, not upper, unitriangular)
    return whole.solve_triangular(a.mT, b.mT, upper, unitriangular).mT


@kept("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    """Unlike in PyTorch, the triangle that is not read gets no gradient."""
    check_same_dtype(b, factor)
    lower = factor.mT if upper else factor
    once = whole.solve_triangular(lower, b, is_lower=True, has_unit_diagonal=False)
    return whole.solve_triangular(lower.mT, once, is_lower=False, has_unit_diagonal=False)


@kept("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    return cholesky_solve(shaping.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


@kept("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> Any:
    check_same_dtype(a, b)
    system = a if left else a.mT
    if b.ndim == 1 or symbolic.shapes_agree(b.shape, a.shape[:-1]):
        x = whole.solve(system, b[..., None])[..., 0]
    else:
        x = whole.solve(system, b) if left else whole.solve(system, b.mT).mT
    return x, *factors_kept(a), no_fault(a)


@kept("linalg_inv_ex")
def inverse(a: Tensor, check_errors: bool = False) -> Any:
    return whole.inv(a), no_fault(a)


@kept("_linalg_det")
def determinant(a: Tensor) -> Any:
    return whole.det(a), *factors_kept(a)


@kept("_linalg_slogdet")
def log_determinant(a: Tensor) -> Any:
    return *whole.slogdet(a), *factors_kept(a)


@kept("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Any:
    return tuple(whole.eigh(whole.mirrored(a, is_lower=triangle == "L")))


@kept("_linalg_svd")
def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: Any = None) -> Any:
    """PyTorch asks for the vectors whenever it needs a gradient."""
    return tuple(whole.svd(a, full_matrices))


@kept("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode == "complete" and a.shape[-2] > a.shape[-1]:
        refusals.refuse("QR factors that are complete")
    return tuple(whole.qr(a))


@kept("linalg_pinv")
def pseudo_inverse(a: Tensor, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    if atol is not None or rtol is not None or hermitian:
        return NotImplemented
    return calls.call("linalg.pinv", (a.mT.shape, a.dtype), a)
