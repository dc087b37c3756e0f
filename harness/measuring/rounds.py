"""Whose turn it is, and when the rounds are over."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gradmark.measuring.series import CALM, Series, Turn

FEWEST_SAMPLES = 6
SHARE_OF_A_ROUND_S = 0.025  # a slower call sits out some rounds


@dataclass(frozen=True)
class Rounds:
    """Shuffled rounds for all. Then, while a time is unsettled and `seconds` last, more of them,
    in which the short calls watch for lulls and the long calls take their turns in those."""

    fewest: int
    seconds: float
    able: Callable[[], list[Series]]  # those that can still take a turn

    def __iter__(self) -> Iterator[tuple[int, Series, float]]:
        """The round, who is to be timed in it, and how much of the timing is done."""
        started, shuffler = time.monotonic(), random.Random()
        previous: Turn | None = None
        for round_ in itertools.count():
            spent = (time.monotonic() - started) / self.seconds if self.seconds else math.inf
            able = self.able()
            shuffler.shuffle(able)
            if round_ < self.fewest:
                order = iter([each for each in able if self._is_due(each, round_)])
            elif spent < 1 and (unsettled := [each for each in able if not each.settled]):
                order = self._in_lulls(able, unsettled, round_)
            else:
                return
            for series in order:
                yield round_, series, min(1.0, spent, round_ / self.fewest)
                if turn := series.turns.get(round_):
                    if previous:
                        previous.beside.append(turn)
                        turn.beside.append(previous)
                    previous = turn

    def _is_due(self, series: Series, round_: int) -> bool:
        stride = math.ceil(series.about / SHARE_OF_A_ROUND_S) * (
            2 if series.which == "value" else 1
        )
        if round_ < self.fewest:
            stride = min(stride, self.fewest // FEWEST_SAMPLES)
        return round_ % stride == 0

    def _in_lulls(
        self, able: list[Series], unsettled: list[Series], round_: int
    ) -> Iterator[Series]:
        watchers = [each for each in able if not each.long]
        if not watchers:
            yield from (each for each in able if self._is_due(each, round_))
        waiting = [each for each in unsettled if each.long]
        waiting.sort(key=lambda each: -len(each.turns) * math.sqrt(each.about))
        for watcher in watchers:
            yield watcher
            if waiting and (turn := watcher.turns.get(round_)) and turn.slowness < CALM:
                yield waiting.pop()
