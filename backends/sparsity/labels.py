"""Every array has a twin of integer *labels*. A label names a set of the seed's entries.

So an operation that only moves numbers is followed by applying it to the labels, and one that
combines numbers takes the union of their sets.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradmark.problems.inputs.values import NumpyArray

Labels = NumpyArray
CONSTANT = 0  # it is the same for all values of the float inputs
VARYING = 1  # it changes with them, but not with the seed


class Labelled:
    def __init__(self, labels: Labels, value: Any = None) -> None:
        """`value` has the numbers that are CONSTANT, if there are any, and zeros elsewhere."""
        self.labels, self.value = labels, value
        distinct = labels[tuple(slice(None if stride else 1) for stride in labels.strides)]
        least, greatest = distinct.min(initial=VARYING), distinct.max(initial=CONSTANT)
        self.is_constant = bool(greatest == CONSTANT)
        self.is_varying = bool(least == VARYING) and not self.is_constant  # none is CONSTANT
        self.has_seed = bool(greatest > VARYING)

    def is_always(self, number: float) -> NumpyArray:
        """For each entry."""
        if self.value is None:
            return np.zeros((), bool)
        return np.asarray((self.labels == CONSTANT) & (self.value == number))


def filled(shape: Iterable[int], label: int) -> Labels:
    return np.broadcast_to(np.int32(label), tuple(shape))


def positions(shape: tuple[int, ...]) -> NumpyArray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
