"""`vmap`: from tensors that stand for one row, to those for all the rows.

Most operations are left as they are, inside a `vmap` tensor that says which row is meant. That
cannot be done for a loop, an update or a routine. Each of those is done once for all the rows, and
the operations that follow it read their row of its result.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gradmark.compiler.arrays import control, dtypes, indexing, linalg, lines, products, updates
from gradmark.compiler.arrays.functions import moveaxis, where
from gradmark.compiler.arrays.node import Tensor, substituted
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import as_tensor, cast, iota, placed
from gradmark.compiler.arrays.walking import in_order

_HARMLESS = ("step", "state", "view", "reshape", "concatenate")


def vmap(
    body: Callable[[Tensor], Sequence[Any]], length: Any, is_narrow: bool = False
) -> list[Tensor]:
    """The results for each row, stacked. `body` is given a row's position, and is traced once.

    If the batch `is_narrow`, as a chunk of passes is, its rows scatter side by side, as one vector.
    """
    row = Tensor("row", (), (), dtypes.INT64)
    results = [*map(as_tensor, body(row))]
    ordered, varying = _surveyed(results, row)
    uneven = [x for x in ordered if _decider(x) in varying]
    if not all(map(_can_idle, uneven)):
        # The rows take different paths, so they are done one after another.
        _, stacked = control.scan(
            lambda step, _: ([], substituted(results, {row: step})), [], length
        )
        return stacked
    if uneven:
        results = _with_idle_steps(results, {*uneven})
        ordered, varying = _surveyed(results, row)
    batch = _Batch(row, length, ordered, varying, is_narrow)
    return [*map(batch.whole, results)]


def _surveyed(results: Sequence[Tensor], row: Tensor) -> tuple[list[Tensor], set[Tensor]]:
    """The tensors that lie in some body, in order, and those that differ from row to row."""
    ordered = [x for x in in_order(results, _open_operands) if x.open_steps]
    return ordered, control.dependents(ordered, [row])


def _open_operands(x: Tensor) -> Sequence[Tensor]:
    return x.args if x.open_steps else ()


def _can_idle(loop: Tensor) -> bool:
    """Whether it is a while loop whose spare steps can raise no error and spoil no gradient."""
    if loop.op != "while":
        return False
    body = (x for x in in_order(loop.args, _open_operands) if loop.args[0] in x.open_steps)
    return all(x.op in OPERATIONS or x.op in _HARMLESS for x in body)


def _with_idle_steps(results: Sequence[Tensor], loops: set[Tensor]) -> list[Tensor]:
    """In those loops, a row that has finished keeps its states while the others go on."""
    made: dict[Tensor, Tensor] = {}
    for x in in_order(results, _open_operands):
        if any(each in made for each in x.args):
            made[x] = replace(x, args=tuple(made.get(each, each) for each in x.args))
        if x in loops:
            with lines.at(x.line):
                made[x] = _idling(made.get(x, x))
    return [made.get(x, x) for x in results]


def _idling(loop: Tensor) -> Tensor:
    step, test = loop.args[:2]
    first, following = control.states_of(loop)
    went_on = cast(True, dtypes.BOOL)
    *states, is_unfinished = control.states_like(step, [*first, went_on])
    goes_on = is_unfinished & test
    kept = [where(goes_on, *pair) for pair in zip(following, states, strict=True)]
    return replace(loop, args=(step, goes_on, *first, went_on, *kept, goes_on))


def _decider(x: Tensor) -> Tensor | None:
    """What decides how many steps a loop takes, or which branch is taken."""
    if x.op in ("scan", "while"):
        return x.args[1]
    return x.args[0] if x.op == "cond" else None


class _Batch:
    def __init__(
        self,
        row: Tensor,
        length: Any,
        ordered: Sequence[Tensor],
        varying: set[Tensor],
        is_narrow: bool,
    ) -> None:
        self._is_narrow = is_narrow
        self._row, self._length, self._varying = row, length, varying
        self._inner_rows = {x.args[1] for x in ordered if x.op == "vmap"}
        self._rows: dict[Tensor, Tensor] = {}  # what takes a tensor's place, for one row
        self._wholes: dict[Tensor, Tensor] = {}  # and for all the rows
        self._side_by_side: dict[Tensor, Tensor] = {}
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
        step, decider = loop.args[:2]
        decider = self.whole(decider).any() if decider in self._varying else self._one(decider)
        return replace(loop, args=(step, decider, *states))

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
                return products.matmul(a, b)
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
        if self._is_narrow and x.op == "scatter_add" and self._varying.isdisjoint(x.args[2:]):
            return moveaxis(self._scattered_side_by_side(x), -1, 0)
        target, values, is_kept, *indices = map(self.whole, x.args)
        args = target, values, is_kept, self._positions(values.shape), *indices
        return replace(x, args=args, shape=target.shape)

    def _scattered_side_by_side(self, x: Tensor) -> Tensor:
        """With the rows along the last axis."""
        target, values, is_kept, *indices = (moveaxis(self.whole(it), 0, -1) for it in x.args)
        target = self._side_by_side.get(x.args[0], target)  # so that a chain is seen to be one
        rows = placed(iota(self._length), values.shape, [values.ndim - 1])
        args = target, values, is_kept, *indices, rows
        self._side_by_side[x] = replace(x, args=args, shape=target.shape)
        return self._side_by_side[x]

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
        if not products.is_left_to_blas(ours, theirs, {"row", *kept}, lengths):
            return None
        a = self.whole(_without_repeats(self._one(moving), own))
        b = _without_repeats(self._one(fixed), theirs)
        return products.contract([a, b], [ours, theirs], ["row", *kept])


def _changing_axes(x: Tensor) -> list[int]:
    """Those along which it is not merely broadcast."""
    if x.op != "view":
        return [*range(x.ndim)]
    axes = {x.detail[at][0] for at in _changing_axes(x.args[0])}
    return [axis for axis in range(x.ndim) if axis in axes]


def _without_repeats(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x[tuple(slice(None) if axis in axes else 0 for axis in range(x.ndim))]
