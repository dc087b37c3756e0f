"""A cell's derivative, whatever its operator, as the slopes that it claims along any direction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gradmark.backends.operators.operation import Outcome
from gradmark.checking.slopes.directions import Direction, norm, real_entries
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.inputs.vectors import flatten, real_size
from gradmark.problems.operators import Operator


@dataclass(frozen=True)
class Claim:
    blocks: list[Any]  # for each variable: by output, and then by real entry; dense or SciPy's CSC
    factor: float = 1.0
    # An estimate computes only some entries of each variable, or only some outputs.
    entries: list[NumpyArray] | None = None
    outputs: NumpyArray | None = None

    @classmethod
    def of(cls, outcome: Outcome, point: InputValues, operator: Operator, factor: float) -> Self:
        """A Hessian is checked by its product with the point's tangent."""
        arrays, lines = outcome.derivative or [], outcome.lines
        if outcome.matrix is not None:
            return cls._of_sparse(outcome, point, operator, factor)
        if lines is None:
            blocks = [real_entries(array)[None] for array in arrays]
            if outcome.entries is None:
                return cls(blocks, factor)
            return cls._of_columns(flatten(arrays)[outcome.entries], outcome.entries, point, factor)
        if outcome.pushed:
            return cls._of_columns(arrays[0], lines, point, factor)
        if operator.order == 2:
            product = flatten(arrays, len(lines)) @ flatten(point.seeds)
            return cls._of_columns(product, lines, point, factor)
        order = np.argsort(lines)
        blocks = [real_entries(each[order]).reshape(len(lines), -1) for each in arrays]
        return cls(blocks, factor, outputs=lines[order])

    @classmethod
    def _of_sparse(
        cls, outcome: Outcome, point: InputValues, operator: Operator, factor: float
    ) -> Self:
        matrix, lines = outcome.matrix.astype(np.float64), outcome.lines
        everything = np.arange(matrix.shape[1])
        if operator.order == 2:
            rows = everything if lines is None else lines
            return cls._of_columns((matrix @ flatten(point.seeds))[rows], rows, point, factor)
        if lines is None or outcome.pushed:
            columns = everything if lines is None else lines
            return cls._of_columns(matrix.T.tocsr()[columns], columns, point, factor)
        return replace(
            cls._of_columns(matrix[lines].T.tocsr(), everything, point, factor), outputs=lines
        )

    @classmethod
    def _of_columns(
        cls, columns: Any, entries: NumpyArray, point: InputValues, factor: float
    ) -> Self:
        """`entries` count through all the variables, in any order."""
        order, ends = np.argsort(entries), np.cumsum([0, *map(real_size, point.variables)])
        cuts = np.searchsorted(entries[order], ends[1:-1])
        ordered = columns[order].reshape(len(entries), -1)
        blocks = [ordered[start:end].T for start, end in pairwise([0, *cuts, len(entries)])]
        if len(entries) == ends[-1]:
            return cls(blocks, factor)
        pieces = zip(np.split(entries[order], cuts), ends, strict=False)
        return cls(blocks, factor, [each - start for each, start in pieces])

    @property
    def output_count(self) -> int:
        return int(self.blocks[0].shape[0])

    @property
    def variables(self) -> list[int]:
        """Those that it says anything about."""
        return [at for at, block in enumerate(self.blocks) if all(block.shape)]

    def along(self, direction: Direction) -> NumpyArray:
        """By output."""
        total = np.zeros(self.output_count)
        for variable, entries, values, factor in direction:
            block = self.blocks[variable]
            total += factor * ((block if self.entries else block[:, entries]) @ values)
        return self.factor * total

    def slopes(self, directions: Sequence[Direction]) -> NumpyArray:
        """By direction, and then by output."""
        return np.array([self.along(each) for each in directions])

    def covered(self, slopes: NumpyArray) -> NumpyArray:
        """Of an array whose last axis is by output, the outputs that this has."""
        return slopes if self.outputs is None else slopes[..., self.outputs]

    def size(self, variable: int, times: NumpyArray | None = None) -> float:
        """The slope to expect along a random direction, whose entries may be scaled."""
        block = self.blocks[variable]
        if times is not None:
            block = block * (times[self.entries[variable]] if self.entries else times)
        numbers = block if isinstance(block, np.ndarray) else block.data
        return float(self.factor * norm(numbers) / self.output_count**0.5)

    def with_block(self, variable: int, block: NumpyArray) -> Self:
        blocks = [block if at == variable else each for at, each in enumerate(self.blocks)]
        return replace(self, blocks=blocks)
