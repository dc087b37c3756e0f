"""What an array program means: it is run, one operation at a time, on an array library.

The library is NumPy unless another is given. `replay_jax.py` has JAX, and so gives gradients.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, final

import numpy as np

from gradmark.compiler.arrays import control
from gradmark.compiler.arrays.interpreter import Interpreter
from gradmark.compiler.arrays.libraries import Array, Arrays, Library, NumPy
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.symbolic import value_of

Values = dict[Tensor, Array]


def replay(
    outputs: Sequence[Tensor],
    arrays: Arrays,
    library: Library | None = None,
    lengths: Mapping[str, int] | None = None,
) -> list[Array]:
    """The outputs' values, given the arguments'.

    Each Symbol has the value that was traced, unless `lengths` gives those of n0, n1, ...
    """
    with np.errstate(all="ignore"):
        return Replay(arrays, library or NumPy(), lengths).results(outputs)


@final
class Replay(Interpreter[Array]):
    def __init__(self, arrays: Arrays, library: Library, lengths: Mapping[str, int] | None) -> None:
        super().__init__()
        self._arrays, self._library, self._xp, self._lengths = arrays, library, library.xp, lengths

    def _number(self, number: Any) -> Any:
        if isinstance(number, Symbol):
            return number.value if self._lengths is None else number.at(self._lengths)
        return value_of(number)

    def _shape(self, x: Tensor) -> tuple[int, ...]:
        return tuple(map(self._number, x.shape))

    def _zeros(self, x: Tensor) -> Array:
        return self._xp.zeros(self._shape(x), x.dtype)

    def computed(self, x: Tensor, args: list[Array]) -> Array:
        if 0 in self._shape(x) and x.op != "required":
            return self._zeros(x)
        if x.op in OPERATIONS:
            result = self._library.element_wise(x.op, *args)
        elif x.op in REDUCTIONS:
            result = getattr(self._xp, x.op)(args[0], axis=x.detail)
        elif x.op in ("cholesky", "lu", "triangular_solve"):
            result = getattr(self._library, x.op)(*args, *x.detail)
        else:
            result = self.moved(x, args)
        result = self._xp.asarray(result).astype(x.dtype, copy=False)
        if result.shape != self._shape(x):
            raise ValueError(f"{x.op} gives the shape {result.shape}, and not {self._shape(x)}")
        return result

    def moved(self, x: Tensor, args: list[Array]) -> Array:
        """Of an operation that is not arithmetic, in whatever dtype the arguments have."""
        return getattr(self, f"_{x.op}")(x, *args)

    def _constant(self, x: Tensor) -> Array:
        return np.asarray(self._number(x.detail[0]))

    def _argument(self, x: Tensor) -> Array:
        return self._arrays[x.detail[0]]

    def _captured(self, x: Tensor) -> Array:
        return x.array

    def _iota(self, x: Tensor) -> Array:
        return np.arange(*self._shape(x))

    def _opaque(self, x: Tensor, *args: Array) -> Array:
        operation, position = x.detail
        if operation.evaluate is None:
            raise ValueError(f"{operation.name} cannot be replayed")
        return operation.evaluate(*(args[:-1] if operation.is_outlined else args))[position]

    def _call(self, x: Tensor, *args: Array) -> Array:
        called, position = x.detail
        results = called.on_numpy(args)
        return results if position is None else results[position]

    def _stand_in(self, x: Tensor, array: Array) -> Array:
        return np.ones(array.shape) if array.dtype.type is np.void else array != 0

    def _entered(self, x: Tensor, step: Array, array: Array) -> Array:
        return array

    def _required(self, x: Tensor, array: Array, holds: Array) -> Array:
        self._library.require(holds, x.detail[0])
        return array

    def _reshape(self, x: Tensor, array: Array) -> Array:
        return array.reshape(self._shape(x))

    def _concatenate(self, x: Tensor, *parts: Array) -> Array:
        return self._xp.concatenate(parts, x.detail[0])

    def _matrix_product(self, x: Tensor, a: Array, b: Array) -> Array:
        return a @ b

    def _strict_index(self, x: Tensor, index: Array) -> Array:
        return self._xp.where(index < 0, self._number(x.detail[0]), index.astype(np.int64))

    def _gather(self, x: Tensor, array: Array, *indices: Array) -> Array:
        return array[indices]

    def _view(self, x: Tensor, array: Array) -> Array:
        shape = self._shape(x)
        cuts = [(axis, self._number(start), self._number(step)) for axis, start, step in x.detail]
        axes = [axis for axis, _, _ in cuts if axis is not None]
        if len({*axes}) < len(axes) or any(step == 0 for _, _, step in cuts):
            grid = np.indices(shape, sparse=True)
            key = [start if it is None else start + step * grid[it] for it, start, step in cuts]
            return self._xp.broadcast_to(array[tuple(key)], shape)
        key = [start if it is None else _slice(start, step, shape[it]) for it, start, step in cuts]
        ordered = self._xp.transpose(array[tuple(key)], np.argsort(axes).tolist())
        spaced = ordered.reshape([n if at in axes else 1 for at, n in enumerate(shape)])
        return self._xp.broadcast_to(spaced, shape)

    def _update_slice(self, x: Tensor, array: Array, window: Array, *starts: Array) -> Array:
        return self._library.update_slice(array, window, starts)

    def _scatter_add(
        self, x: Tensor, array: Array, values: Array, is_kept: Array, *indices: Array
    ) -> Array:
        return self._library.combined_at("add", array, indices, self._xp.where(is_kept, values, 0))

    def _scatter_set(
        self, x: Tensor, array: Array, values: Array, is_kept: Array, *indices: Array
    ) -> Array:
        xp = self._xp
        if not values.size:
            return array
        order = xp.where(is_kept, np.arange(math.prod(values.shape)).reshape(values.shape), -1)
        last = self._library.combined_at("max", xp.full(array.shape, -1), indices, order)
        return xp.where(last >= 0, values.reshape(-1)[last], array)

    def vmap(self, x: Tensor, values: Values) -> Array:
        y, row = x.args
        if 0 in self._shape(x):
            return self._zeros(x)
        return self._library.rows(
            lambda position: self.run([y], values | {row: position}, row)[0], self._shape(x)[0]
        )

    def scan(self, loop: Tensor, results: Sequence[Tensor], values: Values) -> list[Array]:
        step, count = loop.args[:2]
        first, following = control.states_of(loop)
        ys = [x.args[1] for x in results if x.op == "stacked"]

        def body(position: Array, states: Arrays) -> tuple[Arrays, Arrays]:
            found = self.run_step(step, [*following, *ys], values, position, states)
            return found[: len(first)], found[len(first) :]

        length = self._number(loop.detail[0])
        is_whole = count.op == "constant" and self._number(count.detail[0]) == length
        finals, stacked = self._library.scan(
            body,
            [values[x] for x in first],
            [*map(self._zeros, ys)],
            length,
            None if is_whole else values[count],
        )
        rows = iter(stacked)
        return [finals[x.detail[0]] if x.op == "final" else next(rows) for x in results]

    def while_loop(self, loop: Tensor, results: Sequence[Tensor], values: Values) -> list[Array]:
        step, test = loop.args[:2]
        first, following = control.states_of(loop)
        finals = self._library.while_loop(
            lambda count, states: self.run_step(step, [test], values, count, states)[0],
            lambda count, states: self.run_step(step, following, values, count, states),
            [values[x] for x in first],
        )
        return [finals[x.detail[0]] for x in results]

    def cond(self, choice: Tensor, results: Sequence[Tensor], values: Values) -> list[Array]:
        index, *steps = choice.args

        def branch(at: int) -> Arrays:
            ys = [x.args[1 + at] for x in results]
            return self.run(ys, values | {steps[at]: self._xp.zeros((), np.int64)}, steps[at])

        return [*self._library.switch(values[index], branch, len(steps))]


def _slice(start: int, step: int, count: int) -> slice:
    stop = start + step * count
    return slice(start, stop if stop >= 0 else None, step)
