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
    for_a_fault: int  # a probe's search for a wrong array ends after about so many evaluations
    for_doubts: int  # and its search for more certainty, or for the best step, after so many
    is_large: bool = False  # then the steps start short, and a coarser slope will do


ALLOWANCES = [
    Allowance(20_000, directions=4, for_a_fault=1600, for_doubts=400),
    Allowance(200_000, directions=4, for_a_fault=800, for_doubts=100),
    Allowance(3_000_000, directions=3, for_a_fault=300, for_doubts=36, is_large=True),
    Allowance(30_000_000, directions=2, for_a_fault=80, for_doubts=12, is_large=True),
    Allowance(math.inf, directions=2, for_a_fault=16, for_doubts=12, is_large=True),
]


def allowance_for(inputs: InputValues) -> Allowance:
    numbers = sum(array.size for array in inputs.arrays)
    return next(each for each in ALLOWANCES if numbers <= each.max_numbers)


@dataclass
class Budget:
    """One probe's own. Slopes that were kept from another cell cost what they first did."""

    allowance: Allowance
    spent: int = 0

    @property
    def is_used_up(self) -> bool:
        return self.spent >= self.allowance.for_a_fault

    @property
    def allows_doubts(self) -> bool:
        return self.spent < self.allowance.for_doubts
