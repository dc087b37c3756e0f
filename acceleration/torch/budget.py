"""When a call that has no program is worth one. Until then, the original answers it.

Tracing costs as much as dozens of calls, and compiling as thousands. Both are paid for out of the
time that the kernels have saved, so that a job whose calls keep changing is not slowed.
"""

from dataclasses import dataclass
from enum import Enum

FREE_TRACINGS = 3  # that may be done before anything has been saved
SHARE_OF_SAVINGS = 0.5
SHARE_OF_THE_ORIGINAL = 0.02  # of the time in the original, so that a debt is paid off in the end
STREAK = 3  # so many misses in a row show that the calls have settled on something new
MAX_REMEMBERED = 4096
MIN_COMPILING_S = 1.0


class Work(Enum):
    """Each has as its value what it costs, roughly, in rehearsals."""

    REHEARSING = 1  # which shows whether a new state stays
    TRACING = 4  # at lengths that a kernel takes
    COMPILING = 25


@dataclass
class Misses:
    """Calls that one program would take."""

    work: Work | None = None  # that they need, once they have recurred
    seconds: float = 0.0  # that the original has taken for them
    patience: int = 1  # it doubles whenever work has not ended them


class Budget:
    def __init__(self) -> None:
        self.saved_s = 0.0  # by the kernels
        self._prices_s = dict.fromkeys(Work, MIN_COMPILING_S)
        self._balance_s, self._free_tracings = 0.0, FREE_TRACINGS
        self._misses: dict[int, Misses] = {}
        self._latest: Misses | None = None
        self._streak = 0

    def open(self, rehearsing_s: float) -> None:
        """The first rehearsal shows how large the function is."""
        self._prices_s = {work: work.value * rehearsing_s for work in Work}
        self._prices_s[Work.COMPILING] += MIN_COMPILING_S

    def count(self, digest: int) -> Misses:
        """One more miss, among those of this digest."""
        misses = self._misses.get(digest)
        if misses is None:
            if len(self._misses) >= MAX_REMEMBERED:
                self._misses.clear()
            misses = self._misses[digest] = Misses()
        self._streak = self._streak + 1 if misses is self._latest else 1
        self._latest = misses
        return misses

    def is_due(self, misses: Misses, work: Work) -> bool:
        price_s = self._prices_s[work]
        credit_s = self._balance_s + SHARE_OF_SAVINGS * self.saved_s
        is_covered = credit_s >= price_s or self._is_free(work)
        if self._streak >= STREAK * misses.patience and is_covered:
            return True
        return misses.seconds >= price_s * misses.patience and credit_s > 0

    def note_the_original(self, misses: Misses, seconds: float) -> None:
        misses.seconds += seconds
        self._balance_s += SHARE_OF_THE_ORIGINAL * seconds

    def pay(self, misses: Misses, work: Work, seconds: float) -> None:
        if self._is_free(work):
            self._free_tracings -= 1
        else:
            self._balance_s -= seconds
        self._prices_s[work] = (self._prices_s[work] + seconds) / 2
        misses.work, misses.seconds, misses.patience = None, 0.0, 2 * misses.patience
        self._streak = 0

    def _is_free(self, work: Work) -> bool:
        return work is Work.TRACING and self._free_tracings > 0
