"""`vmap`: from tensors that stand for one row, to those for all the rows.

Most operations are left as they are, inside a `vmap` tensor that says which row is meant. That
cannot be done for a loop, an update or a routine. Each of those is done once for all the rows, and
the operations that follow it read their row of its result.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradmark.compiler.arrays import control, dtypes, indexing, linalg, lines, tensors, updates
from gradmark.compiler.arrays.functions import moveaxis
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import Tensor, as_tensor, iota, placed
from gradmark.compiler.arrays.walking import in_order


def vmap(body: Callable[[Tensor], Sequence[Any]], length: Any) -> list[Tensor]:
    """The results for each row, stacked. `body` is given a row's position, and is traced once."""
    row = Tensor("row", (), (), dtypes.INT64)
    results = [*map(as_tensor, body(row))]
    ordered = in_order(results, lambda x: x.args if x.open_steps else ())
    ordered = [x for x in ordered if x.open_steps]
    varying = control.dependents(ordered, [row])
    if any(_decider(x) in varying for x in ordered):
        # The rows take different paths, so they are done one after another.
        return control.scan(lambda i, _: ([], tensors.substituted(results, {row: i})), [], length)[
            1
        ]
    batch = _Batch(row, length, ordered, varying)
    return [*map(batch.whole, results)]


def _decider(x: Tensor) -> Tensor | None:
    """What decides how many steps a loop takes, or which branch is taken."""
    if x.op in ("scan", "while"):
        return x.args[1]
    return x.args[0] if x.op == "cond" else None


class _Batch:
    def __init__(
        self, row: Tensor, length: Any, ordered: Sequence[Tensor], varying: set[Tensor]
    ) -> None:
        self._row, self._length, self._varying = row, length, varying
        self._inner_rows = {x.args[1] for x in ordered if x.op == "vmap"}
        self._rows: dict[Tensor, Tensor] = {}  # what takes a tensor's place, for one row
        self._wholes: dict[Tensor, Tensor] = {}  # and for all the rows
        for x in ordered:
            with lines.at(x.line):
                self._visit(x)

    def whole(self, x: Tensor) -> Tensor:
        if x not in self._wholes:
            shape = (self._length, *x.shape)
            self._wholes[x] = Tensor("vmap", (self._one(x), self._row), shape, x.dtype)
        return self._wholes[x]

    def _one(self, x: Tensor) -> Tensor:
        return self._rows.get(x, x)

    def _visit(self, x: Tensor) -> None:
        if x.op in ("scan", "while") and control.dependent_states(x, self._varying):
            self._rows[x] = self._loop(x)
        elif x in self._varying and (whole := self._batched(x)) is not None:
            self._wholes[x], self._rows[x] = whole, indexing.take(whole, self._row, 0)
        elif any(each in self._rows for each in x.args):
            self._rows[x] = replace(x, args=tuple(map(self._one, x.args)))

    def _loop(self, loop: Tensor) -> Tensor:
        first, following = control.states_of(loop)
        carried = control.dependent_states(loop, self._varying)
        states = [
            self.whole(x) if at in carried else self._one(x)
            for side in (first, following)
            for at, x in enumerate(side)
        ]
        return replace(loop, args=(*map(self._one, loop.args[:2]), *states))

    def _batched(self, x: Tensor) -> Tensor | None:
        """For all the rows, unless it can stay inside a `vmap` tensor."""
        shape = (self._length, *x.shape)
        if x.op in ("state", "final"):
            return replace(x, args=(self._one(x.args[0]),), shape=shape)
        if x.op == "chosen":
            choice, *ys = x.args
            return replace(x, args=(self._one(choice), *map(self.whole, ys)), shape=shape)
        if x.op == "stacked":
            loop, y = x.args
            by_step = (x.shape[0], self._length, *y.shape)
            return moveaxis(replace(x, args=(self._one(loop), self.whole(y)), shape=by_step), 1, 0)
        if x.op in ("cholesky", "lu"):
            return replace(x, args=(self.whole(x.args[0]),), shape=shape)
        if x.op in ("matrix_product", "triangular_solve"):
            a, b = (self.whole(it) if it in self._varying else self._one(it) for it in x.args)
            if x.op == "matrix_product":
                return indexing.matmul(a, b)
            return linalg.solve_triangular(held(a), b, *x.detail)
        if x.op == "update_slice":
            return self._updated(*x.args)
        if x.op in ("scatter_add", "scatter_set"):
            return self._scattered(x)
        if x.op == "sum" and x.args[0].op == "multiply" and not x.open_steps & self._inner_rows:
            return self._large_product(x)
        return None

    def _positions(self, shape: Sequence[Any]) -> Tensor:
        return placed(iota(self._length), shape, [0])

    def _scattered(self, x: Tensor) -> Tensor:
        target, values, is_kept, *indices = map(self.whole, x.args)
        args = target, values, is_kept, self._positions(values.shape), *indices
        return replace(x, args=args, shape=target.shape)

    def _updated(self, x: Tensor, window: Tensor, *starts: Tensor) -> Tensor:
        target, windows = self.whole(x), self.whole(window)
        if self._varying.isdisjoint(starts):
            return updates.update_slice(target, windows, [0, *map(self._one, starts)])
        spread = [placed(self.whole(start), windows.shape, [0]) for start in starts]
        indices = updates.window_indices(windows.shape, [0, *spread])
        return updates.scatter("set", target, indices, windows)

    def _large_product(self, total: Tensor) -> Tensor | None:
        """A matrix times each row's vector, say, is one product of matrices."""
        product = total.args[0]
        moving, fixed = product.args if product.args[0] in self._varying else product.args[::-1]
        if fixed in self._varying or total.kind != "float":
            return None
        own, theirs = _changing_axes(moving), _changing_axes(fixed)
        kept = [axis for axis in range(product.ndim) if axis not in total.detail]
        if {*own, *theirs} != {*range(product.ndim)}:
            return None
        ours = ["row", *own]
        lengths: dict[Any, Any] = dict(enumerate(product.shape))
        lengths["row"] = self._length
        if not indexing.is_left_to_blas(ours, theirs, {"row", *kept}, lengths):
            return None
        a = self.whole(_without_repeats(self._one(moving), own))
        b = _without_repeats(self._one(fixed), theirs)
        return indexing.contract([a, b], [ours, theirs], ["row", *kept])


def _changing_axes(x: Tensor) -> list[int]:
    """Those along which it is not merely broadcast."""
    if x.op != "view":
        return [*range(x.ndim)]
    axes = {x.detail[at][0] for at in _changing_axes(x.args[0])}
    return [axis for axis in range(x.ndim) if axis in axes]


def _without_repeats(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x[tuple(slice(None) if axis in axes else 0 for axis in range(x.ndim))]
