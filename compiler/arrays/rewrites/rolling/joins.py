"""A concatenation of many like parts, as one part that is mapped over the steps."""

from collections.abc import Sequence
from functools import partial

from gradmark.compiler.arrays import batching, functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling.bodies import Body, tidied
from gradmark.compiler.arrays.rewrites.rolling.repeats import (
    MIN_STEPS,
    Copies,
    Repeats,
    is_worth_rolling,
)
from gradmark.compiler.arrays.rewrites.rolling.trace import Trace


class Join:
    def __init__(self, trace: Trace, position: int) -> None:
        self._trace, self._position, self.end = trace, position, position + 1
        self._parts = trace.operands[position]
        [self._axis] = trace.tensors[position].detail
        self.runs: list[tuple[Copies, Body]] = []  # of parts, in their order
        forms = [trace.forms[at] for at in self._parts]
        repeats = Repeats(forms)
        for period, start in repeats:
            stretch = _stretch(forms, start, period, repeats.room_around(start))
            repeats.explain(stretch)
            if len(stretch) >= MIN_STEPS * period:
                steps = Copies(stretch.start, period, len(stretch) // period)
                steps, body = tidied(steps, self._body_of)
                if self._is_worth_rolling(steps, body):
                    repeats.take(steps)
                    self.runs.append((steps, body))
        self.runs.sort(key=lambda run: run[0].start)

    def _body_of(self, steps: Copies) -> Body:
        offsets = range(steps.start, steps.start + steps.period)
        columns = [self._parts[at : steps.end : steps.period] for at in offsets]
        return Body(self._trace, columns, None)

    def _is_worth_rolling(self, steps: Copies, body: Body) -> bool:
        """A loop's own results are always put together again."""
        operations = {self._trace.tensors[it[-1]].op for it in [*body.computed, *body.shared]}
        return operations == {"view", "stacked"} or is_worth_rolling(
            steps.count, len(body.computed)
        )

    def replacements(self, outside: Sequence[Tensor]) -> dict[int, Tensor]:
        parts, done = [], 0
        for steps, body in self.runs:
            parts += [outside[at] for at in self._parts[done : steps.start]]
            [rows] = batching.vmap(partial(self._part_at, body, outside), steps.count)
            rows = functions.moveaxis(rows, 0, self._axis)
            before, (count, length, *after) = rows.shape[: self._axis], rows.shape[self._axis :]
            parts.append(rows.reshape([*before, count * length, *after]))
            done = steps.end
        parts += [outside[at] for at in self._parts[done:]]
        return {self._position: self._joined(parts)}

    def _joined(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else tensors.concatenate(parts, self._axis)

    def _part_at(self, body: Body, outside: Sequence[Tensor], step: Tensor) -> list[Tensor]:
        values = body.traced(step, {}, outside)
        return [self._joined([values[column] for column in body.results])]


def joins_in(trace: Trace) -> list[Join]:
    joins = [
        Join(trace, at)
        for at, x in enumerate(trace.tensors)
        if x.op == "concatenate" and len(x.args) >= MIN_STEPS
    ]
    return [join for join in joins if join.runs]


def _stretch(items: Sequence[int], start: int, period: int, room: range) -> range:
    """As far as the block at the start repeats."""
    end = start + period
    while end < room.stop and items[end] == items[end - period]:
        end += 1
    while start > room.start and items[start - 1] == items[start - 1 + period]:
        start -= 1
    return range(start, end)
