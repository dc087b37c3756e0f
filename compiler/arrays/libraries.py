"""What a replay needs of an array library besides NumPy's names, and NumPy's way to do it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, final

import numpy as np

from gradmark.compiler.arrays.operations import OPERATIONS

Array = Any
Arrays = Sequence[Array]
LoopFunction = Callable[[Array, Arrays], Any]  # of a loop's count so far, and its states


class Library(ABC):
    """Its operations mean what those of `operations.py`, `updates.py` and `routines.py` do."""

    xp: Any  # its functions that have NumPy's names

    @abstractmethod
    def element_wise(self, op: str, *args: Array) -> Array: ...

    @abstractmethod
    def require(self, holds: Array, message: str) -> None: ...

    @abstractmethod
    def update_slice(self, array: Array, window: Array, starts: Arrays) -> Array: ...

    @abstractmethod
    def combined_at(
        self, how: Literal["add", "max"], array: Array, indices: Arrays, values: Array
    ) -> Array: ...

    @abstractmethod
    def cholesky(self, a: Array) -> Array: ...

    @abstractmethod
    def lu(self, a: Array) -> Array: ...

    @abstractmethod
    def triangular_solve(
        self, a: Array, b: Array, is_lower: bool, has_unit_diagonal: bool
    ) -> Array: ...

    @abstractmethod
    def rows(self, row_at: Callable[[Array], Array], length: int) -> Array: ...

    @abstractmethod
    def scan(
        self, body: LoopFunction, first: Arrays, zeros: Arrays, length: int, count: Array | None
    ) -> tuple[Arrays, Arrays]:
        """`zeros` are the rows of a step that is not taken. Without a `count`, all are taken."""

    @abstractmethod
    def while_loop(self, test: LoopFunction, body: LoopFunction, first: Arrays) -> Arrays: ...

    @abstractmethod
    def switch(self, index: Array, branch: Callable[[int], Arrays], count: int) -> Arrays: ...


@final
class NumPy(Library):
    """An index that is out of range raises an IndexError."""

    xp = np

    def element_wise(self, op: str, *args: Array) -> Array:
        return OPERATIONS[op].evaluate(*args)

    def require(self, holds: Array, message: str) -> None:
        if not holds:
            raise ValueError(message)

    def update_slice(self, array: Array, window: Array, starts: Arrays) -> Array:
        key = tuple(slice(start, start + n) for start, n in zip(starts, window.shape, strict=True))
        if any(it.start < 0 or it.stop > n for it, n in zip(key, array.shape, strict=True)):
            raise IndexError("a window sticks out of its array")
        result = array.copy()
        result[key] = window
        return result

    def combined_at(
        self, how: Literal["add", "max"], array: Array, indices: Arrays, values: Array
    ) -> Array:
        result, combine = array.copy(), np.add if how == "add" else np.maximum
        combine.at(result, tuple(indices), values.astype(array.dtype))
        return result

    def cholesky(self, a: Array) -> Array:
        def of_one(matrix: Array) -> Array:
            try:
                return np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                return np.tril(np.full_like(matrix, np.nan))

        return np.vectorize(of_one, signature="(n,n)->(n,n)")(a)

    def lu(self, a: Array) -> Array:
        from scipy.linalg import get_lapack_funcs

        def of_one(matrix: Array) -> Array:
            factors, swaps, _ = get_lapack_funcs("getrf", [matrix])(matrix)
            order = np.arange(len(matrix))
            for row, other in enumerate(swaps):
                order[[row, other]] = order[[other, row]]
            return np.vstack([factors, order])

        return np.vectorize(of_one, signature="(n,n)->(m,n)")(a)

    def triangular_solve(
        self, a: Array, b: Array, is_lower: bool, has_unit_diagonal: bool
    ) -> Array:
        from scipy.linalg import get_blas_funcs

        def of_one(matrix: Array, right: Array) -> Array:
            solve = get_blas_funcs("trsm", [matrix, right])
            return solve(1.0, matrix, right, lower=is_lower, diag=has_unit_diagonal)

        return np.vectorize(of_one, signature="(n,n),(n,k)->(n,k)")(a, b)

    def rows(self, row_at: Callable[[Array], Array], length: int) -> Array:
        return np.stack([row_at(np.asarray(at)) for at in range(length)])

    def scan(
        self, body: LoopFunction, first: Arrays, zeros: Arrays, length: int, count: Array | None
    ) -> tuple[Arrays, Arrays]:
        states, stacked = first, [np.repeat(each[None], length, 0) for each in zeros]
        for at in range(length if count is None else count):
            states, rows = body(np.asarray(at), states)
            for array, row in zip(stacked, rows, strict=True):
                array[at] = row
        return states, stacked

    def while_loop(self, test: LoopFunction, body: LoopFunction, first: Arrays) -> Arrays:
        states, count = first, 0
        while test(np.asarray(count), states):
            states, count = body(np.asarray(count), states), count + 1
        return states

    def switch(self, index: Array, branch: Callable[[int], Arrays], count: int) -> Arrays:
        if not 0 <= index < count:
            raise IndexError(f"there is no branch {index} of {count}")
        return branch(int(index))
