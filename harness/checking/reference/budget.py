"""How much work a verdict may take. It is counted in evaluations of the function.

What an evaluation costs is guessed from the size of the inputs, and never measured, so the same
inputs are judged in the same steps on any machine.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gradmark.problems.inputs.values import InputValues


class Allowance(NamedTuple):
    max_numbers: float  # in all the inputs
    directions: int
    evaluations: int  # for each probe that searches
    is_large: bool = False  # then the steps start short, and a coarser slope will do


ALLOWANCES = [
    Allowance(20_000, directions=4, evaluations=1600),
    Allowance(200_000, directions=4, evaluations=800),
    Allowance(3_000_000, directions=3, evaluations=400),
    Allowance(math.inf, directions=2, evaluations=100, is_large=True),
]


def allowance_for(inputs: InputValues) -> Allowance:
    numbers = sum(array.size for array in inputs.arrays)
    return next(each for each in ALLOWANCES if numbers <= each.max_numbers)


@dataclass
class Budget:
    """One probe's own. Slopes that were kept from another cell cost what they first did."""

    evaluations: int
    spent: int = 0

    @property
    def is_used_up(self) -> bool:
        """A search for a fault's array may go on until then."""
        return self.spent >= self.evaluations

    @property
    def allows_doubts(self) -> bool:
        """A search for more certainty gets only a quarter."""
        return self.spent < self.evaluations / 4
