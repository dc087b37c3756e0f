"""Finds the stretches of a trace that look like the steps of a recurrence.

Nothing here needs to be right for the result to be: `bodies.py` checks each step of a stretch.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.rewrites.rolling.trace import Trace
from gradmark.compiler.arrays.symbolic import value_of

MIN_STEPS = 4
LONG_LOOP = 32  # steps; it is rolled however small its body, so that any length has one structure
MIN_SAVED = 256  # tensors, which a shorter loop must save
# Element-wise steps over a long array fuse into one pass, where a loop would store each state.
LONG_STATE = 256  # entries
MIN_SAVED_IF_FUSED = 1024
_UNFIT = 2**62  # the size of a state that cannot be
_BASE = 0x9E3779B97F4A7C15  # of a polynomial hash


@dataclass(frozen=True)
class Copies:
    """`count` steps in a row, of `period` items each."""

    start: int
    period: int
    count: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.count

    def column(self, offset: int) -> range:
        """The positions of the same item in each step."""
        return range(self.start + offset, self.end, self.period)

    def without(self, first: int, last: int) -> "Copies":
        return Copies(self.start + first * self.period, self.period, self.count - first - last)

    def grouped(self, size: int) -> "Copies":
        return Copies(self.start, self.period * size, self.count // size)


def is_worth_rolling(count: int, body_size: int) -> bool:
    return count >= LONG_LOOP or (count >= MIN_STEPS and (count - 1) * body_size >= MIN_SAVED)


class Repeats:
    """Where blocks of a sequence may be followed by copies of themselves, by their hashes."""

    def __init__(self, items: Sequence[int]) -> None:
        powers = np.cumprod(np.full(len(items), _BASE, np.uint64))
        terms = np.array(items, np.uint64) * powers
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        self._taken = bytearray(len(items))
        self._explained = np.zeros(len(items), np.int64)  # the end of a stretch that it lies in

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each period, from the shortest, with the start of each block that the next two repeat.

        Later blocks come first, as the first steps of a loop are the least typical.
        """
        longest = len(self._taken)
        for period in itertools.count(1):
            if period.bit_count() == 1:
                longest = max(map(len, self._taken.split(b"\1")))
            if period * MIN_STEPS > longest:
                return
            hashes = np.diff(self._sums[::period])
            is_repeated = hashes[:-1] * np.uint64(pow(_BASE, period, 2**64)) == hashes[1:]
            for block in np.flatnonzero(is_repeated[:-1] & is_repeated[1:])[::-1].tolist():
                start = (block + 1) * period
                end = start + 2 * period
                if self._explained[start] < end and self._taken.find(1, start, end) < 0:
                    yield period, start

    def room_around(self, position: int) -> range:
        """What lies between the nearest steps that are taken."""
        end = self._taken.find(1, position)
        return range(self._taken.rfind(1, 0, position) + 1, len(self._taken) if end < 0 else end)

    def explain(self, stretch: range) -> None:
        """It repeats, so no multiple of its period need be tried in it."""
        ends = self._explained[stretch.start : stretch.stop]
        np.maximum(ends, stretch.stop, out=ends)

    def take(self, steps: Copies) -> None:
        self._taken[steps.start : steps.end] = b"\1" * (steps.end - steps.start)


def recurrences(trace: Trace) -> list[Copies]:
    """Those that are worth rolling. Of nested loops, only the inner ones are found."""
    found, repeats = [], Repeats(trace.signatures)
    repeats.take(Copies(0, 1, trace.first_computed))
    for period, start in repeats:
        pattern = _Pattern.of(trace, start, period)
        if pattern is None:
            continue
        stretch = pattern.stretch(repeats.room_around(start))
        repeats.explain(stretch)
        # A loop with no state is left to whatever uses its results. One that reaches far back is
        # reading the results of an earlier loop, which must be rolled first.
        if len(stretch) < MIN_STEPS * period or not 0 < pattern.reach <= len(stretch) // 2:
            continue
        steps, state_size = _with_the_smallest_state(trace, stretch, period)
        if _is_worth_a_loop(trace, steps, state_size):
            repeats.take(steps)
            found.append(steps)
    return found


def _is_worth_a_loop(trace: Trace, steps: Copies, state_size: int) -> bool:
    last = trace.tensors[steps.end - steps.period : steps.end]
    before = trace.tensors[steps.end - 2 * steps.period : steps.end - steps.period]
    is_mapped = any(it.op == "row" for x in last for it in x.open_steps)
    is_fused = is_mapped or (state_size > LONG_STATE and all(map(_is_element_wise, last, before)))
    if is_fused and steps.end - steps.start < MIN_SAVED_IF_FUSED:
        return False
    return is_worth_rolling(steps.count, steps.period)


def _is_element_wise(x: Tensor, before: Tensor) -> bool:
    """And reads nothing that moves along an array from step to step."""
    pairs = zip(x.args, before.args, strict=True)
    return (x.op in OPERATIONS or x.op == "view") and all(
        _starts(a) == _starts(b) for a, b in pairs
    )


def _starts(x: Tensor) -> list[int]:
    """Those that are not zero, of each view in a chain."""
    starts: list[int] = []
    while x.op == "view":
        starts += filter(None, (value_of(start) for _, start, _ in x.detail))
        [x] = x.args
    return starts


@dataclass(frozen=True)
class _Operand:
    """In every step it has one form, or else it was made one distance before its user."""

    form: int | None = None
    distance: int = 0


@dataclass(frozen=True)
class _Pattern:
    """What two steps in a row have in common."""

    trace: Trace
    start: int
    operands: list[list[_Operand]]  # of each tensor of a step

    @classmethod
    def of(cls, trace: Trace, start: int, period: int) -> "_Pattern | None":
        operands = []
        for at in range(start, start + period):
            if trace.signatures[at] != trace.signatures[at + period]:
                return None
            own = []
            for one, other in zip(trace.operands[at], trace.operands[at + period], strict=True):
                if trace.forms[one] == trace.forms[other]:
                    own.append(_Operand(form=trace.forms[one]))
                elif other - one == period and one >= trace.first_computed:
                    own.append(_Operand(distance=at - one))
                else:
                    return None
            operands.append(own)
        return cls(trace, start, operands)

    @property
    def reach(self) -> int:
        return max((it.distance for own in self.operands for it in own), default=0)

    def stretch(self, room: range) -> range:
        """As far as the trace keeps to the pattern."""
        end = self.start
        while end < room.stop and self._earliest_start(end) == 0:
            end += 1
        start, earliest = self.start, room.start
        while (earliest := max(earliest, self._earliest_start(start - 1))) < start:
            start -= 1
        return range(start, end)

    def _earliest_start(self, position: int) -> int:
        """Of a loop that holds this tensor. Only its first states can depart from the pattern."""
        trace, offset = self.trace, (position - self.start) % len(self.operands)
        if trace.signatures[position] != trace.signatures[self.start + offset]:
            return position + 1
        earliest = 0
        for at, expected in zip(trace.operands[position], self.operands[offset], strict=True):
            if expected.form is None:
                if at != position - expected.distance:
                    earliest = max(earliest, at + 1, position - expected.distance + 1)
            elif trace.forms[at] != expected.form:
                return position + 1
        return earliest


def _with_the_smallest_state(trace: Trace, stretch: range, period: int) -> tuple[Copies, int]:
    """A step can begin anywhere in the period. What is in use at that point is its state."""
    lifetimes: dict[int, int] = {}  # by the offset from the stretch's start
    for user in stretch[-period:]:
        for at, earlier in zip(trace.operands[user], trace.operands[user - period], strict=True):
            if at - earlier == period and earlier in stretch:
                offset = (at - stretch.start) % period
                lifetimes[offset] = max(lifetimes.get(offset, 0), user - at)

    changes = [0] * (2 * period + 1)  # of the state's size, from each beginning to the next
    for offset, lifetime in lifetimes.items():
        at = stretch[offset::period][-1]
        size = math.prod(map(value_of, trace.tensors[at].shape))
        if not trace.can_be_carried(at, at - period):
            size = _UNFIT
        whole_periods, rest = divmod(lifetime, period)
        changes[0] += size * whole_periods
        changes[period] -= size * whole_periods
        changes[offset + 1] += size
        changes[offset + 1 + rest] -= size
    totals = [*itertools.accumulate(changes)]
    size, offset = min((totals[at] + totals[at + period], at) for at in range(period))
    return Copies(stretch.start + offset, period, (len(stretch) - offset) // period), size
