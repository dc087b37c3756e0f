"""What an array program means: it is run, one operation at a time, on an array library.

The library is NumPy unless another is given. `replay_jax.py` has JAX, and so gives gradients.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import control
from gradmark.compiler.arrays.libraries import Array, Arrays, Library, NumPy
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.symbolic import value_of
from gradmark.compiler.arrays.walking import in_order

Values = dict[Tensor, Array]
_RESULTS = ("final", "stacked", "chosen")  # of a loop or a branch, which is run once for them all
_WITHOUT_A_VALUE = ("scan", "while", "cond")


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
        return _Replay(outputs, arrays, library or NumPy(), lengths).run(outputs, {}, None)


class _Replay:
    def __init__(
        self,
        outputs: Sequence[Tensor],
        arrays: Arrays,
        library: Library,
        lengths: Mapping[str, int] | None,
    ) -> None:
        self._arrays, self._library, self._xp, self._lengths = arrays, library, library.xp, lengths
        self._groups: dict[tuple[Tensor, frozenset[Tensor]], list[Tensor]] = {}
        self._bodies: dict[Any, list[Tensor]] = {}
        for x in in_order(outputs):
            if x.op in _RESULTS:
                self._groups.setdefault((x.args[0], x.open_steps), []).append(x)

    def run(self, wanted: Sequence[Tensor], known: Values, step: Tensor | None) -> list[Array]:
        """What depends on the step is computed. All else is `known`, as are the open steps."""
        values = dict(known)
        for x in self._body(wanted, step):
            is_ready = all(each in values for each in x.open_steps)
            if x in values or x.op in _WITHOUT_A_VALUE or not is_ready:
                continue
            if x.op in _RESULTS:
                group = self._group(x)
                run = getattr(self, f"_{x.args[0].op}")
                values.update(zip(group, run(x.args[0], group, values), strict=True))
            elif x.op == "vmap":
                values[x] = self._vmap(x, values)
            else:
                values[x] = self._computed(x, [values[each] for each in x.args])
        return [values[each] for each in wanted]

    def _group(self, result: Tensor) -> list[Tensor]:
        return self._groups[result.args[0], result.open_steps]

    def _body(self, wanted: Sequence[Tensor], step: Tensor | None) -> list[Tensor]:
        def inside(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [x for x in tensors if step is None or step in x.open_steps]

        def operands(x: Tensor) -> list[Tensor]:
            users = self._group(x) if x.op in _RESULTS else [x]
            return inside([each for user in users for each in user.args])

        key = id(step), *map(id, wanted)
        if key not in self._bodies:
            self._bodies[key] = in_order(inside(wanted), operands)
        return self._bodies[key]

    def _number(self, number: Any) -> Any:
        if isinstance(number, Symbol):
            return number.value if self._lengths is None else number.at(self._lengths)
        return value_of(number)

    def _shape(self, x: Tensor) -> tuple[int, ...]:
        return tuple(map(self._number, x.shape))

    def _zeros(self, x: Tensor) -> Array:
        return self._xp.zeros(self._shape(x), x.dtype)

    def _computed(self, x: Tensor, args: list[Array]) -> Array:
        if 0 in self._shape(x) and x.op != "required":
            return self._zeros(x)
        if x.op in OPERATIONS:
            result = self._library.element_wise(x.op, *args)
        elif x.op in REDUCTIONS:
            result = getattr(self._xp, x.op)(args[0], axis=x.detail)
        elif x.op in ("cholesky", "lu", "triangular_solve"):
            result = getattr(self._library, x.op)(*args, *x.detail)
        else:
            result = getattr(self, f"_{x.op}")(x, *args)
        result = self._xp.asarray(result).astype(x.dtype)
        if result.shape != self._shape(x):
            raise ValueError(f"{x.op} gives the shape {result.shape}, and not {self._shape(x)}")
        return result

    def _constant(self, x: Tensor) -> Array:
        return np.asarray(self._number(x.detail[0]))

    def _argument(self, x: Tensor) -> Array:
        return self._arrays[x.detail[0]]

    def _captured(self, x: Tensor) -> Array:
        return x.array

    def _iota(self, x: Tensor) -> Array:
        return np.arange(*self._shape(x))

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

    def _vmap(self, x: Tensor, values: Values) -> Array:
        y, row = x.args
        if 0 in self._shape(x):
            return self._zeros(x)
        return self._library.rows(
            lambda position: self.run([y], values | {row: position}, row)[0], self._shape(x)[0]
        )

    def _step(
        self, step: Tensor, wanted: Sequence[Tensor], values: Values, count: Array, states: Arrays
    ) -> list[Array]:
        own = (x for x in self._body(wanted, step) if x.op == "state" and x.args[0] is step)
        return self.run(
            wanted, values | {step: count} | {x: states[x.detail[0]] for x in own}, step
        )

    def _scan(self, loop: Tensor, results: Sequence[Tensor], values: Values) -> list[Array]:
        step, count = loop.args[:2]
        first, following = control.states_of(loop)
        ys = [x.args[1] for x in results if x.op == "stacked"]

        def body(position: Array, states: Arrays) -> tuple[Arrays, Arrays]:
            found = self._step(step, [*following, *ys], values, position, states)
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

    def _while(self, loop: Tensor, results: Sequence[Tensor], values: Values) -> list[Array]:
        step, test = loop.args[:2]
        first, following = control.states_of(loop)
        finals = self._library.while_loop(
            lambda count, states: self._step(step, [test], values, count, states)[0],
            lambda count, states: self._step(step, following, values, count, states),
            [values[x] for x in first],
        )
        return [finals[x.detail[0]] for x in results]

    def _cond(self, choice: Tensor, results: Sequence[Tensor], values: Values) -> Arrays:
        index, *steps = choice.args

        def branch(at: int) -> Arrays:
            ys = [x.args[1 + at] for x in results]
            return self.run(ys, values | {steps[at]: self._xp.zeros((), np.int64)}, steps[at])

        return self._library.switch(values[index], branch, len(steps))


def _slice(start: int, step: int, count: int) -> slice:
    stop = start + step * count
    return slice(start, stop if stop >= 0 else None, step)
