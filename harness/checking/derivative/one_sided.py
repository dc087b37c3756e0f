"""The slopes on the two sides of a kink, which are a middle plus and minus a jump."""

import numpy as np

from gradmark.checking.derivative.comparison import MARGIN
from gradmark.checking.tolerances import USUAL_TOLERANCES
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray


def excess(claimed: NumpyArray, middle: NumpyArray, jump: NumpyArray, error: float) -> NumpyArray:
    """By how much each claimed slope lies outside them."""
    slack = USUAL_TOLERANCES["float64"].part * (np.abs(middle) + np.abs(jump)) + MARGIN * error
    return np.asarray(np.maximum(np.abs(claimed - middle) - np.abs(jump) - slack, 0.0))


def sides(middle: float, jump: float) -> Diagnostic:
    low, high = (float(middle + sign * abs(jump)) for sign in (-1, 1))
    noise = 1e-4 * abs(jump)
    return Diagnostic(
        "one-sided-slopes",
        low=low if abs(low) > noise else 0.0,
        high=high if abs(high) > noise else 0.0,
    )
