"""The contraction in Numba. Each layout is read, and its gradient written, in stored order."""

from collections.abc import Callable

import numpy as np

from gradmark.problems.jit import kernel
from gradmark.problems.point import Host


@kernel
def _dot(a: Host, b: Host) -> float:
    total: float = a.dtype.type(0)
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@kernel
def _scale_into(out: Host, factor: float, a: Host) -> None:
    for n in range(len(a)):
        out[n] = factor * a[n]


def _for_rows_along_l(j_first: bool, with_gradient: bool) -> Callable[[Host, Host], object]:
    """For `ijkl` (`j_first`) and `ikjl`: each entry of C is a few dot products of whole rows."""

    @kernel
    def row(W: Host, i: int, j: int, k: int) -> Host:
        return W[i, j, k] if j_first else W[i, k, j]  # type: ignore[no-any-return]

    @kernel
    def run(W: Host, v: Host) -> tuple[float, Host]:
        gradient = np.empty_like(W) if with_gradient else W
        loss = 0.0
        for i in range(W.shape[0]):
            for k in range(W.shape[2 if j_first else 1]):
                C = W.dtype.type(0)
                for j in range(len(v)):
                    C += _dot(row(W, i, j, k), v[j])
                loss += C * C
                if with_gradient:
                    for j in range(len(v)):
                        _scale_into(row(gradient, i, j, k), C + C, v[j])
        return loss, gradient

    return run if with_gradient else lambda W, v: run(W, v)[0]


@kernel
def _lkji_product(W: Host, v: Host) -> Host:
    """C as [k, i]."""
    C = np.zeros((W.shape[1], W.shape[3]), W.dtype)
    for last in range(W.shape[0]):
        for k in range(W.shape[1]):
            for j in range(W.shape[2]):
                for i in range(W.shape[3]):
                    C[k, i] += W[last, k, j, i] * v[j, last]
    return C


@kernel
def _lkji_loss(W: Host, v: Host) -> float:
    C = _lkji_product(W, v).ravel()
    return _dot(C, C)


@kernel
def _lkji_loss_and_gradient(W: Host, v: Host) -> tuple[float, Host]:
    C = _lkji_product(W, v)
    gradient = np.empty_like(W)
    for last in range(W.shape[0]):
        for k in range(W.shape[1]):
            for j in range(W.shape[2]):
                for i in range(W.shape[3]):
                    gradient[last, k, j, i] = (C[k, i] + C[k, i]) * v[j, last]
    return _dot(C.ravel(), C.ravel()), gradient


LOSS = {
    "ijkl": _for_rows_along_l(j_first=True, with_gradient=False),
    "ikjl": _for_rows_along_l(j_first=False, with_gradient=False),
    "lkji": _lkji_loss,
}
LOSS_AND_GRADIENT = {
    "ijkl": _for_rows_along_l(j_first=True, with_gradient=True),
    "ikjl": _for_rows_along_l(j_first=False, with_gradient=True),
    "lkji": _lkji_loss_and_gradient,
}
