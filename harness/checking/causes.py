"""Says how a wrong derivative differs from the true one, where that has a name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradmark.checking.check_point import CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.comparison import Comparison
from gradmark.checking.directions import real_entries, rms
from gradmark.checking.verdicts import SMALL_ERROR, Fault
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.values import NumpyArray

TRANSPOSED = "is the transpose of the true one"
FLAT = "is not zero, but the loss is flat there"
EXPLAINED = 1e-3  # a cause must account for all but this share of the miss


def fault(subject: str, comparison: Comparison, cause: str | None, error: float) -> Fault:
    """`error` is relative to the whole derivative."""
    if (own := comparison.error) is None:
        return Fault(f"{subject} {FLAT}", "derivative", error)
    tolerances = comparison.tolerances
    tolerance = tolerances.derivative if error > tolerances.derivative else tolerances.part
    how = f": it {cause}" if cause else f" (the tolerance is {tolerance:g})" * (own > tolerance)
    solvers = own if own < SMALL_ERROR / 2 else None
    text = f"{subject} is off by {own:.2g} of its size{how}"
    return Fault(text, "derivative", error, solvers, has_cause=cause is not None)


def of(point: CheckPoint, claim: Claim, group: Sequence[int], comparison: Comparison) -> str | None:
    if len(group) == 1 and not claim.entries:
        for cause, block in _rearranged(claim.blocks[group[0]], point.variables[group[0]]):
            other = claim.with_block(group[0], block)
            if _explains(np.array([*map(other.along, comparison.directions)]), comparison):
                return cause
    return factor(comparison)


def factor(comparison: Comparison) -> str | None:
    claimed, true = comparison.claimed.ravel(), comparison.true.ravel()
    if not claimed.any():
        return "is zero"
    if comparison.error is None or true.size < 2:
        return None
    size = rms(true)
    ratio = float((claimed / size) @ (true / size)) / true.size
    if not (ratio and _explains(comparison.claimed / ratio, comparison)):
        return None
    if f"{ratio:.3g}" == "-1":
        return "has the opposite sign"
    return f"is {ratio:.{3 if abs(ratio - 1) > 0.05 else 7}g} times the true one"


def _rearranged(block: Any, like: NumpyArray) -> Iterator[tuple[str, NumpyArray]]:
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
        yield "is the complex conjugate of the true one", as_block(arrays.conj())
    if like.ndim > 1:
        swapped = arrays.reshape(*arrays.shape[:-2], like.shape[-1], like.shape[-2])
        yield TRANSPOSED, as_block(swapped.swapaxes(-1, -2))


def _explains(slopes: NumpyArray, comparison: Comparison) -> bool:
    noise = comparison.limit if comparison.tolerances.dtype in HALF else comparison.resolution
    enough = max(EXPLAINED * comparison.miss, min(noise, comparison.miss / 30))
    return rms(slopes - comparison.true) <= enough
