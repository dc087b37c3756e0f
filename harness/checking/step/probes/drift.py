"""How a 16-bit step departs from the true one, apart from the rounding of what it stores.

That rounding can be as large as the update, and would hide a wrong learning rate. But it is known,
and what remains of round-off is noise, whereas a wrong factor moves every entry the same way.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gradmark.checking.findings import Drift, Fault, Finding, Findings, ProvisionalFault
from gradmark.checking.step.states import is_optimisers
from gradmark.checking.step.subject import NewState
from gradmark.diagnostics import Diagnostic
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.values import NumpyArray

BFLOAT16_DIGITS = 8
# By how many standard errors a bias must stand out. Of many arrays, one sooner does by chance.
WHOLE_SIGNIFICANCE = 3
ARRAY_SIGNIFICANCE = 5
# Under Adam, round-off in a gradient near zero moves an entry the other way.
OUTLIER_SHARE = 0.05
MIN_OUTLIERS = 8


@dataclass(frozen=True)
class Sums:
    """Over the entries of one array."""

    update: float  # of the squares of the true update
    miss: float  # of the squares of the miss
    along: float  # of the products of the two
    variance: float  # of the squares of those products
    unexplained: float  # of the squares of what exceeds one rounding, without the outliers


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    if state.tolerances.dtype not in HALF:
        return
    drifts, tolerance = _drifts(state), state.tolerances.derivative
    yield from drifts
    drift = next((each for each in drifts if each.exceeds(tolerance)), None)
    if drift is None:
        return
    path = drift.path or Diagnostic("all-parameters")
    if drift.is_biased(tolerance):
        diagnostic = Diagnostic("update-is-biased", path=path, ratio=1 + drift.bias)
    else:
        diagnostic = Diagnostic("update-off", path=path, error=drift.error)
    yield ProvisionalFault(Fault(diagnostic, "drift", state.error, rel_error=state.error))


def _drifts(state: NewState) -> list[Drift]:
    """The whole comes first. An optimiser's state has other units, so it is no part of that."""
    true = state.true
    sums = {
        path: _sums_of(array, true.after[path], true.before[path], state.stored_dtype)
        for path, array in state.found.items()
        if true.updates[path]
    }
    moved = {path: each for path, each in sums.items() if each.update}
    parameters = [each for path, each in moved.items() if not is_optimisers(path)]
    whole = [_drift_of_whole(parameters)] if parameters else []
    return [*whole, *(_drift_of_array(path, each) for path, each in moved.items())]


def _sums_of(got: NumpyArray, true: NumpyArray, before: NumpyArray, stored: str) -> Sums:
    """`stored` is the least precise dtype of the inputs, which this array need not have."""
    finite = np.isfinite(got) & np.isfinite(true) & np.isfinite(before)
    got, true, before = (_reals(each[finite], true) for each in (got, true, before))
    update, spacing = true - before, 0.0
    if np.array_equal(got, _rounded(got, stored)):
        true = _rounded(true, stored)
        spacing = _spacing(stored)
    miss = got - true
    products = miss * update
    excess = np.maximum(np.abs(miss) - spacing * np.abs(true), 0)
    kept = excess.size - max(MIN_OUTLIERS, int(OUTLIER_SHARE * excess.size))
    usual = np.partition(excess, kept)[:kept] if kept > 0 else excess[:0]
    return Sums(
        update=float(update @ update),
        miss=float(miss @ miss),
        along=float(products.sum()),
        variance=float(products @ products),
        unexplained=float(usual @ usual),
    )


def _drift_of_array(path: str, sums: Sums) -> Drift:
    return Drift(
        path,
        bias=sums.along / sums.update,
        is_significant=abs(sums.along) > ARRAY_SIGNIFICANCE * math.sqrt(sums.variance),
        error=math.sqrt(sums.miss / sums.update),
    )


def _drift_of_whole(arrays: Sequence[Sums]) -> Drift:
    update, along = sum(it.update for it in arrays), sum(it.along for it in arrays)
    variance = sum(it.variance for it in arrays)
    return Drift(
        None,
        bias=along / update,
        is_significant=abs(along) > WHOLE_SIGNIFICANCE * math.sqrt(variance),
        error=math.sqrt(sum(it.miss for it in arrays) / update),
        scatter=math.sqrt(sum(it.unexplained for it in arrays) / update),
    )


def _reals(entries: NumpyArray, like: NumpyArray) -> NumpyArray:
    if like.dtype.kind == "c":
        return entries.astype(np.complex128).view(np.float64)
    return entries.astype(np.float64)


def _spacing(dtype: str) -> float:
    return 2.0 ** (1 - BFLOAT16_DIGITS) if dtype == "bfloat16" else float(np.finfo(dtype).eps)


def _rounded(entries: NumpyArray, dtype: str) -> NumpyArray:
    if dtype == "bfloat16":  # which NumPy lacks
        fraction, exponent = np.frexp(entries)
        digits = np.rint(np.ldexp(fraction, BFLOAT16_DIGITS))
        return np.asarray(np.ldexp(digits, exponent - BFLOAT16_DIGITS))
    limit = np.finfo(dtype).max
    return entries.clip(-limit, limit).astype(dtype).astype(np.float64)
