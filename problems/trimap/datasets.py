"""The points that TriMap embeds."""

import warnings

import numpy as np
from numpy.random import Generator
from sklearn.datasets import load_digits, make_swiss_roll

from gradmark.problems.point import Host

JITTER = 0.5  # the digits' pixels run from 0 to 16


def sample(rng: Generator, data: str, n: int) -> Host:
    """`n` seeded rows of a data set."""
    if data == "swiss-roll":
        return np.asarray(make_swiss_roll(n, random_state=rng.integers(2**31))[0])
    digits: Host = load_digits().data
    points = digits[rng.permutation(len(digits))[:n]]
    if (extra := n - len(digits)) > 0:
        warnings.warn(
            f"there are {len(digits):,} digits; the other {extra:,} points are jittered copies",
            stacklevel=1,
        )
        copies = digits[rng.integers(len(digits), size=extra)]
        points = np.concatenate([points, rng.normal(copies, JITTER)])
    return points
