"""Follows a seed through an array program, into every branch and through any number of steps."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, final

import numpy as np

from gradmark.backends.sparsity import rules
from gradmark.backends.sparsity.dependence import Dependence
from gradmark.backends.sparsity.found import FoundPattern
from gradmark.backends.sparsity.labels import CONSTANT, VARYING, Labelled, Labels, filled
from gradmark.compiler.arrays import control
from gradmark.compiler.arrays.interpreter import Interpreter
from gradmark.compiler.arrays.libraries import NumPy
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.replay import Replay
from gradmark.compiler.arrays.walking import in_order

Known = dict[Tensor, Labelled]


@final
class Analysis(Interpreter[Labelled]):
    """The first argument is the seed, of so many entries. The others may have any values."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._sets, self._replay = Dependence(size), Replay([], NumPy(), None)
        self._asked: Known = {}

    def pattern(self, outputs: Sequence[Tensor]) -> FoundPattern:
        with warnings.catch_warnings(action="ignore"):  # zeros stand for the numbers that vary
            return self._sets.found(each.labels for each in self.results(outputs))

    def is_constant(self, x: Tensor) -> bool:
        """For a program without bodies that is still being read, so what is found is kept."""
        known = self._asked
        with warnings.catch_warnings(action="ignore"):
            for each in in_order([x], lambda it: () if it in known else it.args):
                if each not in known:
                    known[each] = self.computed(each, [known[it] for it in each.args])
        return known[x].is_constant

    def computed(self, x: Tensor, args: list[Labelled]) -> Labelled:
        if x.op == "argument":
            is_seed = x.detail[0] == 0
            return Labelled(self._sets.seed if is_seed else filled(x.shape, VARYING))
        if x.op in ("entered", "required"):
            return args[1] if x.op == "entered" else args[0]
        can_be_computed = x.op != "opaque" or x.detail[0].evaluate
        if 0 in x.shape or (can_be_computed and all(each.is_constant for each in args)):
            return _constant(self._numbers(x, args))
        labels = rules.labels_of(self._sets, self._replay, x, args)
        result = Labelled(np.broadcast_to(labels, x.shape))
        if result.is_varying:
            return result
        numbers = self._numbers(x, args)  # an array of indices is often constant in part
        return Labelled(result.labels, np.where(labels == CONSTANT, numbers, _zero(x)))

    def _numbers(self, x: Tensor, args: Sequence[Labelled]) -> Any:
        return self._replay.computed(x, [*map(_numbers_of, x.args, args)])

    def scan(self, loop: Tensor, results: Sequence[Tensor], values: Known) -> list[Labelled]:
        step, count = loop.args[:2]
        first, following = control.states_of(loop)
        stacked = [x for x in results if x.op == "stacked"]
        wanted = [*following, *(x.args[1] for x in stacked)]
        states, rows = [values[x] for x in first], []
        for at in range(int(values[count].value)):
            found = self.run_step(step, wanted, values, _constant(np.asarray(at)), states)
            states = found[: len(first)]
            rows.append(found[len(first) :])
        wholes = {x: _stacked(x, [row[at] for row in rows]) for at, x in enumerate(stacked)}
        return [states[x.detail[0]] if x.op == "final" else wholes[x] for x in results]

    def while_loop(self, loop: Tensor, results: Sequence[Tensor], values: Known) -> list[Labelled]:
        step, test = loop.args[:2]
        first, following = control.states_of(loop)
        states, taken = [values[x] for x in first], 0
        while True:
            count = _constant(np.asarray(taken))
            [goes_on] = self.run_step(step, [test], values, count, states)
            if not (goes_on.is_constant and goes_on.value):
                break
            states = self.run_step(step, following, values, count, states)
            taken += 1
        if not goes_on.is_constant:
            states = self._after_any_steps(loop, values, states)
        return [states[x.detail[0]] for x in results]

    def _after_any_steps(
        self, loop: Tensor, values: Known, states: list[Labelled]
    ) -> list[Labelled]:
        """It takes steps until one adds nothing to any set."""
        _, following = control.states_of(loop)
        count, states = Labelled(filled((), VARYING)), self._either([states])
        while True:
            before = self._size(states)
            stepped = self.run_step(loop.args[0], following, values, count, states)
            states = self._either([states, stepped])
            if self._size(states) == before:
                return states

    def _size(self, states: Sequence[Labelled]) -> int:
        return sum(int(self._sets.sizes(each.labels).sum()) for each in states)

    def cond(self, choice: Tensor, results: Sequence[Tensor], values: Known) -> list[Labelled]:
        index, *steps = choice.args

        def branch(at: int) -> list[Labelled]:
            ys = [x.args[1 + at] for x in results]
            return self.run_step(steps[at], ys, values, _constant(np.asarray(0)), [])

        if values[index].is_constant:
            return branch(int(values[index].value))
        return self._either([branch(at) for at in range(len(steps))])

    def _either(self, ways: Sequence[Sequence[Labelled]]) -> list[Labelled]:
        united = (self._sets.unite(*(it.labels for it in each)) for each in zip(*ways, strict=True))
        return [Labelled(np.maximum(labels, VARYING)) for labels in united]

    def vmap(self, x: Tensor, values: Known) -> Labelled:
        y, row = x.args
        counts = (_constant(np.asarray(at)) for at in range(x.shape[0]))
        return _stacked(x, [self.run_step(row, [y], values, count, [])[0] for count in counts])


def _constant(value: Any) -> Labelled:
    return Labelled(filled(value.shape, CONSTANT), value)


def _zero(x: Tensor) -> Any:
    return np.zeros((), x.dtype)


def _numbers_of(x: Tensor, known: Labelled) -> Any:
    return np.broadcast_to(_zero(x), known.labels.shape) if known.value is None else known.value


def _stacked(x: Tensor, rows: Sequence[Labelled]) -> Labelled:
    if not math.prod(x.shape):
        return _constant(np.zeros(x.shape, x.dtype))
    labels: Labels = np.stack([row.labels for row in rows])
    if all(row.is_varying for row in rows):
        return Labelled(labels)
    return Labelled(labels, np.stack([_numbers_of(x, row) for row in rows]))
