"""What each case should give: from NumPy and SciPy themselves, and from central differences."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special

from gradmark.backends.conformance.cases import INTEGERS, Case, held
from gradmark.backends.xp.names import SPECIAL
from gradmark.problems.inputs.values import NumpyArray

STEP = 1e-6


def _scatter_add(target: NumpyArray, index: NumpyArray, values: NumpyArray) -> NumpyArray:
    result = target.copy()
    np.add.at(result, index, values)
    return result


_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in np.__all__ if name in vars(np) and name != "fft"},
    **{name: getattr(scipy.special, name) for name in SPECIAL},
    fft=np.fft,
    scatter_add=_scatter_add,
)


def inputs(case: Case) -> dict[str, NumpyArray]:
    return {name: (held | INTEGERS)[name] for name in case.names}


def value(case: Case, **changed: Any) -> NumpyArray:
    return np.asarray(case.on_numpy(_NUMPY, **inputs(case) | changed))


def weights(case: Case) -> NumpyArray:
    """Derivatives are those of a weighted sum, so that a misplaced entry shows."""
    result = value(case)
    return np.asarray(np.cos(np.arange(result.size) + 1.0)).reshape(result.shape)


def gradient(case: Case, name: str) -> NumpyArray:
    x, weight = inputs(case)[name], weights(case)
    slopes = np.empty_like(x)
    for entry in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[entry] = STEP
        up, down = (value(case, **{name: x + h}).astype(float) for h in (step, -step))
        slopes[entry] = np.sum(weight * (up - down)) / (2 * STEP)
    return slopes
