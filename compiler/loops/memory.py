"""An array as the interpreter holds it, which knows its bounds and which entries are written."""

import math
from typing import Any

import numpy as np

from gradmark.compiler.arrays.dtypes import DType


class StrayAccessError(Exception):
    """A loop program touches memory that it should not, which is the fault of a pass."""


class Memory:
    def __init__(self, dtype: DType, size: int) -> None:
        if size < 0:
            raise StrayAccessError(f"an array should have {size} entries")
        self.numbers = np.zeros(size, dtype)
        self.is_written = np.zeros(size, bool)

    @staticmethod
    def holding(array: Any) -> "Memory":
        memory = Memory(array.dtype, array.size)
        memory.write(np.arange(array.size), array.ravel())
        return memory

    def read(self, positions: Any) -> Any:
        self._check(positions)
        if not self.is_written[positions].all():
            raise StrayAccessError("an entry is read before it is written")
        return self.numbers[positions]

    def read_first(self, *shape: int) -> Any:
        return self.read(np.arange(math.prod(shape))).reshape(shape)

    def write(self, positions: Any, numbers: Any) -> None:
        self._check(positions)
        self.numbers[positions] = np.asarray(numbers).astype(self.numbers.dtype)
        self.is_written[positions] = True

    def write_first(self, numbers: Any) -> None:
        self.write(np.arange(numbers.size), numbers.ravel())

    def add(self, positions: Any, numbers: Any) -> None:
        self.read(positions)
        np.add.at(self.numbers, positions, np.asarray(numbers).astype(self.numbers.dtype))

    def copy(self, source: "Memory", size: int) -> None:
        """An entry that is not written may be copied, and its copy is not written either."""
        positions = np.arange(size)
        source._check(positions)
        self.write(positions, source.numbers[positions])
        self.is_written[positions] = source.is_written[positions]

    def _check(self, positions: Any) -> None:
        positions, size = np.asarray(positions), len(self.numbers)
        outside = positions[(positions < 0) | (positions >= size)]
        if outside.size:
            raise StrayAccessError(f"position {outside[0]} is outside an array of {size}")
