"""When a call that has no program is worth one. Until then, the original answers it.

Tracing costs as much as dozens of calls, and compiling as thousands. Both are paid for out of the
time that the kernels have saved, so that a job whose calls keep changing is not slowed.
"""

from dataclasses import dataclass
from enum import Enum, auto

ALLOWANCE_S = 0.5  # that may be spent before anything has been saved
SHARE_OF_SAVINGS = 0.5
SHARE_OF_THE_ORIGINAL = 0.02  # of the time in the original, so that a debt is paid off in the end
STREAK = 3  # so many misses in a row show that the calls have settled on something new
MAX_REMEMBERED = 4096


class Work(Enum):
    REHEARSING = auto()  # which shows whether a new state stays
    TRACING = auto()  # at new lengths, for which a kernel may well be there
    COMPILING = auto()


@dataclass
class _Misses:
    seconds: float = 0.0  # that the original has taken for them
    patience: int = 1  # it doubles whenever work has not ended the misses


class Budget:
    """A `subject` is the same number for all the missed calls that one program would take."""

    def __init__(self) -> None:
        self.saved_s = 0.0  # by the kernels
        self._prices_s = {Work.REHEARSING: 0.05, Work.TRACING: 0.1, Work.COMPILING: 1.0}
        self._balance_s = 0.0
        self._misses: dict[int, _Misses] = {}
        self._latest = self._streak = 0  # a subject, and its misses in a row

    def recurs(self, subject: int) -> bool:
        """It counts the miss."""
        self._streak = self._streak + 1 if subject == self._latest else 1
        self._latest = subject
        return subject in self._misses

    def is_due(self, subject: int, work: Work) -> bool:
        misses, price_s = self._misses.get(subject, _Misses()), self._prices_s[work]
        credit_s = ALLOWANCE_S + SHARE_OF_SAVINGS * self.saved_s + self._balance_s
        if self._streak >= STREAK * misses.patience and credit_s >= price_s:
            return True
        return misses.seconds >= price_s * misses.patience and credit_s > 0

    def note_the_original(self, subject: int, seconds: float) -> None:
        if len(self._misses) >= MAX_REMEMBERED:
            self._misses.clear()
        self._misses.setdefault(subject, _Misses()).seconds += seconds
        self._balance_s += SHARE_OF_THE_ORIGINAL * seconds

    def pay(self, subject: int, work: Work, seconds: float) -> None:
        self._balance_s -= seconds
        self._prices_s[work] = (self._prices_s[work] + seconds) / 2
        self._misses[subject] = _Misses(patience=2 * self._misses.get(subject, _Misses()).patience)
        self._streak = 0
