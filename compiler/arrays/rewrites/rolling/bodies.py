"""One body that stands for all the steps of a loop, if they are truly the same.

A *column* is a tuple of positions in the trace, one for each step. The body has a tensor for each
column, whose value in each step is that of the column's entry. A column is one of three things:

- *shared*, if it is one tensor from outside;
- *computed*, if its entries are of one kind, so that their operands make columns in turn;
- *carried*, if it is a computed column that comes some steps late, after any first values.

Every entry of every column is checked. So it does not matter how the steps were found.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from gradmark.compiler.arrays import lines
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling import series
from gradmark.compiler.arrays.rewrites.rolling.repeats import MIN_STEPS, Copies
from gradmark.compiler.arrays.rewrites.rolling.trace import Trace

MAX_SHIFTED = 16  # a column that comes later than this is carried in a ring, not a row of states
MAX_RESULTS = 64  # steps are not grouped if the body then has more

Column = tuple[int, ...]


class UnlikeStepsError(Exception):
    """No one body can stand for these steps."""


class Body:
    def __init__(self, trace: Trace, results: Sequence[Column], steps: Copies | None) -> None:
        """Only the tensors within `steps` can be carried."""
        self.trace, self.results, self._steps = trace, results, steps
        self.shared: list[Column] = []
        self.computed: dict[Column, list[Column]] = {}  # with its operands
        self.states: dict[Column, Column] = {}  # with what it holds in the next step
        self.rings: dict[Column, tuple[Column, int]] = {}  # with its source, and how late it is
        self._seen: set[Column] = set()
        self._add(results)

    def _add(self, columns: Iterable[Column]) -> None:
        trace, waiting = self.trace, [*columns]
        while waiting:
            column = waiting.pop()
            if column in self._seen:
                continue
            self._seen.add(column)
            if len({*column}) == 1:
                self.shared.append(column)
            elif delay := self._delay(column):
                waiting.append(self._carry(column, delay))
            elif len({trace.kinds[at] for at in column}) == 1:
                self.computed[column] = [*zip(*(trace.operands[at] for at in column), strict=True)]
                waiting += self.computed[column]
            else:
                raise UnlikeStepsError

    def _delay(self, column: Column) -> int:
        """By how many steps it follows one of the loop's own columns; 0 if it is computed."""
        if len({self.trace.forms[at] for at in column}) == 1:
            return 0
        steps = self._steps
        if steps is None or not steps.start <= column[-1] < steps.end:
            raise UnlikeStepsError
        source = steps.column((column[-1] - steps.start) % steps.period)
        delay = steps.count - 1 - source.index(column[-1])
        if column[delay:] != tuple(source[: steps.count - delay]):
            raise UnlikeStepsError
        return delay

    def _carry(self, column: Column, delay: int) -> Column:
        """Returns the column that feeds it."""
        assert self._steps
        if not self.trace.can_be_carried(*column[-2:]):
            raise UnlikeStepsError
        period, last = self._steps.period, column[-1]
        if delay <= MAX_SHIFTED:
            self.states[column] = (*column[1:], last + period)
            return self.states[column]
        source = (*column[delay:], *range(last + period, self._steps.end, period))
        self.rings[column] = source, delay
        return source

    def inputs(self) -> list[int]:
        """The tensors that it shares, and its first states."""
        rings = [at for column, (_, delay) in self.rings.items() for at in column[:delay]]
        return [*(column[0] for column in [*self.shared, *self.states]), *rings]

    def all_series(self) -> list[series.Series]:
        return [it for column in self.computed for it in series.series_in(self._copies(column))]

    def _copies(self, column: Column) -> list[Tensor]:
        return [self.trace.tensors[at] for at in column]

    def traced(
        self, step: Tensor, carried: Mapping[Column, Tensor], outside: Sequence[Tensor]
    ) -> dict[Column, Tensor]:
        """The tensor for each column. `outside` has one for each position before the loop."""
        values = {column: outside[column[0]] for column in self.shared} | {**carried}
        # In the order of the last step, so that any loop within it can be found in turn.
        for column in sorted(self.computed, key=lambda it: it[-1]):
            operands = tuple(values[it] for it in self.computed[column])
            values[column] = _for_any_step(step, self._copies(column), operands)
        return values


def _for_any_step(step: Tensor, copies: Sequence[Tensor], operands: tuple[Tensor, ...]) -> Tensor:
    model = copies[-1]
    with lines.at(model.line):
        if model.op == "constant":
            return series.constant_at(step, copies)
        if model.op == "captured":
            return series.captured_at(step, copies)
        if model.op == "view":
            return series.view_at(step, copies, *operands)
    return replace(model, args=operands)


def tidied(steps: Copies, body_of: Callable[[Copies], Body]) -> tuple[Copies, Body]:
    """With odd steps left out at the ends, and cycles grouped, where that spares a table.

    A table holds a number for each step, so its program serves no other length.
    """
    body = body_of(steps)
    uneven = [it for it in body.all_series() if series.stride_of(it) is None]
    if not uneven:
        return steps, body
    first, last = map(max, zip(*map(series.odd_steps, uneven), strict=True))
    cycle = max(series.cycle_of(it[first : len(it) - last]) for it in uneven)
    better = steps.without(first, last).grouped(cycle)
    if better == steps or better.count < MIN_STEPS:
        return steps, body
    try:
        other = body_of(better)
    except UnlikeStepsError:
        return steps, body
    if cycle > 1 and len(other.results) > MAX_RESULTS:
        return steps, body
    return better, other
