"""How much work the judging of one result may take."""

from dataclasses import dataclass

SHARE_FOR_DOUBTS = 0.25


@dataclass
class Budget:
    """It counts evaluations of the function, and reads no clock.

    Slopes that were kept from another cell cost what they did when they were found. A result is
    therefore judged in the same steps, whichever results were judged before it.
    """

    evaluations: int
    spent: int = 0

    @property
    def left(self) -> int:
        """A search for a fault's array may use all of it."""
        return max(0, self.evaluations - self.spent)

    @property
    def allows_doubts(self) -> bool:
        """A search for more certainty gets only a part."""
        return self.spent < SHARE_FOR_DOUBTS * self.evaluations
