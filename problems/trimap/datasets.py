"""The points that TriMap embeds."""

import warnings

import numpy as np
from numpy.random import Generator
from sklearn.datasets import load_digits, make_swiss_roll

from gradmark.diagnostics import Diagnostic
from gradmark.problems.errors import ProblemError, require_at_least
from gradmark.problems.inputs.data import read_data
from gradmark.problems.inputs.data.table import Label
from gradmark.problems.inputs.values import NumpyArray

BUILT_IN = ("digits", "swiss-roll")
BANDS = 10  # the Swiss roll's labels: equal shares of its points, along the roll
JITTER = 0.5  # the digits' pixels run from 0 to 16


def sample(
    rng: Generator, data: str, label: Label, n: int | None, fewest: int
) -> tuple[NumpyArray, NumpyArray | None]:
    """`n` seeded rows of a data set, since files are often sorted by label; or all of a file's.

    With them come their labels, if there are any.
    """
    if n is not None:
        require_at_least(fewest, n=n)
        if data in BUILT_IN:
            if label is not None:
                raise ProblemError(
                    f"label names a column of a file, and {data} is none: leave it out"
                )
            return _built_in(rng, data, n)
    table = read_data(data, label)
    points = table.values
    if n and len(points) < n:
        raise ProblemError(Diagnostic("too-few-points", file=data, points=len(points), needed=n))
    if len(points) < fewest:
        raise ProblemError(
            Diagnostic("too-few-points-for-inliers", file=data, points=len(points), needed=fewest)
        )
    rows = slice(None) if n is None else rng.permutation(len(points))[:n]
    return points[rows], None if table.labels is None else np.asarray(table.labels)[rows]


def _built_in(rng: Generator, data: str, n: int) -> tuple[NumpyArray, NumpyArray | None]:
    if data == "swiss-roll":
        points, along = make_swiss_roll(n, random_state=rng.integers(2**31))
        return np.asarray(points), np.argsort(np.argsort(along)) * BANDS // n
    digits, labels = load_digits(return_X_y=True)
    rows = rng.permutation(len(digits))[:n]
    points = digits[rows]
    if (extra := n - len(digits)) > 0:
        warnings.warn(
            f"there are {len(digits):,} digits; the other {extra:,} points are jittered copies",
            stacklevel=1,
        )
        copied = rng.integers(len(digits), size=extra)
        points = np.concatenate([points, rng.normal(digits[copied], JITTER)])
        rows = np.concatenate([rows, copied])
    return points, labels[rows]
