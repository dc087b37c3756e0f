"""A Hessian's product with a tangent, from differences of the definition's gradient.

Second differences of the value need long steps. In a ReLU network those cross thousands of kinks,
and settle on the curvature of a smoothed function, which is not the Hessian at the point. First
differences of the gradient can take steps so short that they cross none. They use no rule for a
second derivative, and the gradient that they rely on is itself checked against the value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gradmark.checking.slopes.claims import Claim
from gradmark.checking.slopes.differences import EPSILON, Slopes
from gradmark.checking.slopes.directions import Direction, norm, rms
from gradmark.problems.inputs.values import NumpyArray

STEPS = [1e-5 / 8**shrinkings for shrinkings in range(6)]
SETTLED = 1e-8  # of an array's own size

# At so many steps along the tangent, the real entries for each variable. None if that fails.
Gradient = Callable[[float], list[NumpyArray] | None]


@dataclass(frozen=True)
class GradientChanges:
    product: Claim
    errors: Claim  # of each of its entries
    height: float  # of the function

    @classmethod
    def find(cls, gradient: Gradient, height: float) -> Self | None:
        """Each array comes from the step that agrees best with the next shorter one."""
        products: dict[int, NumpyArray] = {}
        errors: dict[int, NumpyArray] = {}
        before: list[tuple[NumpyArray, NumpyArray]] = []
        for step in STEPS:
            now = _central_differences(gradient, step)
            for at, (longer, round_off) in enumerate(before if now else []):
                shorter, _ = now[at]
                error = np.abs(longer - shorter) + round_off
                if at not in errors or norm(error) < norm(errors[at]):
                    products[at], errors[at] = longer, error
            if errors and all(norm(errors[at]) <= SETTLED * norm(products[at]) for at in errors):
                break
            before = now
        if not products:
            return None
        return cls(_as_claim(products), _as_claim(errors), height)

    def slopes(self, along: Sequence[Direction]) -> Slopes:
        values = self.product.slopes(along)
        error = rms(self.errors.slopes(along))
        slopes = Slopes(values, np.zeros_like(values), error, height=self.height)
        return replace(slopes, values=np.zeros_like(values)) if slopes.flat else slopes


def _central_differences(gradient: Gradient, step: float) -> list[tuple[NumpyArray, NumpyArray]]:
    """For each variable, with the least round-off that it has."""
    ups, downs = gradient(step), gradient(-step)
    if ups is None or downs is None:
        return []
    return [
        ((up - down) / (2 * step), EPSILON * np.abs(up) / step)
        for up, down in zip(ups, downs, strict=True)
    ]


def _as_claim(arrays: dict[int, NumpyArray]) -> Claim:
    return Claim([array[None] for array in arrays.values()])
