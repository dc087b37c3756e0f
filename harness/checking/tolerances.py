"""How far a result may be from the reference, by the precision in which it was computed."""

from dataclasses import dataclass
from typing import NamedTuple


class Usual(NamedTuple):
    """Each is relative."""

    derivative: float
    part: float  # for an array or an output that is small beside the whole
    value: float  # a long float32 sum drifts by 7e-4
    update: float  # of one array, by a training step
    storing: float  # what storing an array may change it by
    # In 16 bits it is far below the true one, which with the usual margins would excuse any error.
    epsilon: float


USUAL_TOLERANCES = {
    "float64": Usual(1e-7, part=0.01, value=1e-8, update=1e-6, storing=1e-15, epsilon=2**-52),
    "float32": Usual(1e-4, part=0.01, value=2e-3, update=0.01, storing=5e-7, epsilon=2**-23),
    "float16": Usual(0.01, part=0.05, value=5e-3, update=0.05, storing=5e-4, epsilon=1.2e-5),
    "bfloat16": Usual(0.04, part=0.15, value=0.03, update=0.15, storing=4e-3, epsilon=1e-4),
}


@dataclass(frozen=True)
class Tolerances:
    dtype: str
    given: float | None = None  # by the user, for the derivative

    @property
    def usual(self) -> Usual:
        return USUAL_TOLERANCES[self.dtype]

    @property
    def derivative(self) -> float:
        return self.given or self.usual.derivative

    @property
    def part(self) -> float:
        return max(self.usual.part, self.derivative)

    @property
    def value(self) -> float:
        return max(self.usual.value, self.given or 0.0)

    @property
    def update(self) -> float:
        return self.given or self.usual.update

    @property
    def epsilon(self) -> float:
        return self.usual.epsilon
