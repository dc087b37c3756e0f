"""Says how a wrong derivative differs from the true one, where that has a name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradmark.checking.derivative.comparison import SlopeComparison
from gradmark.checking.findings import SMALL_ERROR, Fault
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.directions import real_entries, rms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.values import NumpyArray

TRANSPOSED = Diagnostic("is-transposed")


def fault(
    subject: Diagnostic, comparison: SlopeComparison, cause: Diagnostic | None, size: float
) -> Fault:
    """`size` is the miss relative to the whole derivative."""
    error, tolerances = comparison.error, comparison.tolerances
    if error is None:
        return Fault(Diagnostic("slope-on-a-flat-loss", subject=subject), "derivative", size)
    if cause:  # then the miss is in proportion to the true slopes
        error = comparison.miss / rms(comparison.true)
    tolerance = tolerances.derivative if size > tolerances.derivative else tolerances.part
    if cause or error <= tolerance:
        diagnostic = Diagnostic("derivative-off", subject=subject, error=error, cause=cause)
    else:
        diagnostic = Diagnostic(
            "derivative-over-tolerance", subject=subject, error=error, tolerance=tolerance
        )
    return Fault(
        diagnostic,
        "derivative",
        size,
        rel_error=error,
        has_cause=cause is not None,
        may_be_a_solvers=error < SMALL_ERROR / 2,
    )


def of(
    point: CheckPoint, claim: Claim, variables: Sequence[int], comparison: SlopeComparison
) -> Diagnostic | None:
    if len(variables) == 1 and not claim.entries:
        [at] = variables
        for cause, block in _rearranged(claim.blocks[at], point.variables[at]):
            if _explains(claim.with_block(at, block).slopes(comparison.directions), comparison):
                return cause
    return factor(comparison)


def factor(comparison: SlopeComparison) -> Diagnostic | None:
    claimed, true = comparison.claimed.ravel(), comparison.true.ravel()
    if not claimed.any():
        return Diagnostic("is-zero")
    if comparison.error is None or true.size < 2:
        return None
    size = rms(true)
    ratio = float((claimed / size) @ (true / size)) / true.size
    if not (ratio and _explains(comparison.claimed / ratio, comparison)):
        return None
    if abs(ratio + 1) < 5e-4:
        return Diagnostic("has-opposite-sign")
    if abs(ratio - 1) <= 0.05:
        return Diagnostic("is-a-slight-multiple", ratio=ratio)
    return Diagnostic("is-a-multiple", ratio=ratio)


def _rearranged(block: Any, like: NumpyArray) -> Iterator[tuple[Diagnostic, NumpyArray]]:
    """What the block would be without each of the usual mix-ups."""
    if block.shape[0] == block.shape[1] > 1:
        yield TRANSPOSED, block.T
    if not isinstance(block, np.ndarray):
        return
    dtype = np.result_type(block, 1j) if like.dtype.kind == "c" else block.dtype
    arrays = np.ascontiguousarray(block).view(dtype).reshape(len(block), *like.shape)

    def as_block(changed: NumpyArray) -> NumpyArray:
        return real_entries(changed).reshape(block.shape)

    if like.dtype.kind == "c":
        yield Diagnostic("is-conjugated"), as_block(arrays.conj())
    if like.ndim > 1:
        swapped = arrays.reshape(*arrays.shape[:-2], like.shape[-1], like.shape[-2])
        yield TRANSPOSED, as_block(swapped.swapaxes(-1, -2))


def _explains(slopes: NumpyArray, comparison: SlopeComparison) -> bool:
    """Whether it accounts for all of the miss but a thousandth, or but the noise."""
    noise = comparison.limit if comparison.tolerances.dtype in HALF else comparison.resolution
    enough = max(comparison.miss / 1000, min(noise, comparison.miss / 30))
    return rms(slopes - comparison.true) <= enough
