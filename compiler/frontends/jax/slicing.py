"""JAX's slices, gathers and scatters, which move a window at each of some starts.

A window that would stick out of its array is moved inside, or is dropped, as the mode says.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jax.lax import GatherScatterMode as Mode

from gradmark.compiler.arrays import (
    calls,
    control,
    indexing,
    leniency,
    refusals,
    rules,
    tensors,
    updates,
    whole,
)
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import Length, agree
from gradmark.compiler.arrays.tensors import apply, as_tensor, cast, iota, placed
from gradmark.compiler.frontends.jax import elementwise, ranges

Combine = Callable[[Tensor, Tensor], Tensor]  # the old entries and the updates, to the new entries


@dataclass(frozen=True)
class Windows:
    """One window into an array for each row of start indices."""

    starts: Mapping[int, Tensor]  # for some axes of the array, moved inside, of the rows' shape
    is_inside: Tensor | None  # for each row, whether it was inside as given; None if all are
    sizes: Sequence[Any]  # of a window, along each axis of the array
    offsets: Mapping[int, int]  # for the axes that a window keeps, their axes in `shape`
    shape: Sequence[Any]  # of all the windows together

    @property
    def rows(self) -> list[int]:
        """The axes of `shape` that tell one window from another."""
        return [at for at in range(len(self.shape)) if at not in self.offsets.values()]

    @property
    def is_kept(self) -> Tensor | None:
        """As `is_inside`, for each entry of each window."""
        return None if self.is_inside is None else placed(self.is_inside, self.shape, self.rows)

    def indices(self, x: Tensor) -> list[Tensor]:
        found = []
        for axis, length in enumerate(x.shape):
            parts = []
            if axis in self.starts:
                parts.append(placed(self.starts[axis], self.shape, self.rows))
            if axis in self.offsets and not (parts and agree(self.sizes[axis], 1)):
                parts.append(placed(iota(self.sizes[axis]), self.shape, [self.offsets[axis]]))
            index = sum(parts[1:], parts[0]) if parts else tensors.broadcast_to(0, self.shape)
            if isinstance(length, Length) and self.is_inside is None:
                # JAX slices a symbolic length with a gather, which lowering looks for in this form.
                index = tensors.strict_index(index, length)
            found.append(index)
        return found


def _windows(
    x: Tensor,
    given: Tensor,
    indexed: Sequence[int],
    batched: Mapping[int, int],
    sizes: Sequence[Any],
    offsets: Mapping[int, int],
    shape: Sequence[Any],
) -> Windows:
    """The last axis of `given` has a start for each of the `indexed` axes.

    Each `batched` axis runs along with one of the other axes of `given`.
    """
    starts, tests = {}, []
    for at, axis in enumerate(indexed):
        starts[axis], test = _moved_inside(_column(given, at), x.shape[axis] - sizes[axis])
        if test is not None:
            tests.append(test)
    for axis, row_axis in batched.items():
        starts[axis] = placed(iota(x.shape[axis]), given.shape[:-1], [row_axis])
    is_inside = functools.reduce(operator.and_, tests) if tests else None
    return Windows(starts, is_inside, sizes, offsets, shape)


def _column(x: Tensor, at: int) -> Tensor:
    """`x[..., at]`, without the columns that JAX joined it to."""
    if x.op == "concatenate" and x.detail == (x.ndim - 1,) and len(x.args) == x.shape[-1]:
        return tensors.along(x.args[at], -1, 0)
    if x.op == "captured":
        return as_tensor(x.array[..., at])
    return tensors.along(x, -1, at)


def _moved_inside(start: Tensor, last: Any) -> tuple[Tensor, Tensor | None]:
    """The start, clamped. Unless it is known to be in range, also whether it was."""
    if ranges.lies_within(start, 0, last):
        return ranges.widened(start), None
    start = ranges.widened(start)
    inside = apply("minimum", apply("maximum", start, 0), last)
    return inside, inside == start


def _kept_axes(x: Tensor, gone: Sequence[int], places: Sequence[int]) -> dict[int, int]:
    return dict(zip([at for at in range(x.ndim) if at not in gone], places, strict=True))


def _gather(
    x: Tensor,
    given: Tensor,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
    out: Any,
    **_: Any,
) -> Tensor:
    numbers = dimension_numbers
    batched = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    offsets = _kept_axes(x, [*numbers.collapsed_slice_dims, *batched], numbers.offset_dims)
    windows = _windows(x, given, numbers.start_index_map, batched, slice_sizes, offsets, out)
    found = tensors.gather(x, windows.indices(x)) if x.shape else tensors.broadcast_to(x, out)
    is_kept = windows.is_kept
    if is_kept is None or mode == Mode.CLIP:
        return found
    if mode == Mode.FILL_OR_DROP:
        return apply("where", is_kept, found, cast(fill_value, x.dtype))
    # As in `x[i]`, the value is that of the nearest window, but the gradient is dropped.
    return rules.ruled(found, apply("where", is_kept, found, 0)) if found.moves else found


def _window_at(x: Tensor, starts: Sequence[Tensor], shape: Sequence[Any]) -> Tensor:
    known = [*map(ranges.only_value, starts)]
    if all(each is not None for each in known):
        return tensors.view(x, shape, [(axis, start, 1) for axis, start in enumerate(known)])
    offsets = {axis: axis for axis in range(x.ndim)}
    moved = {axis: it for axis, it in enumerate(starts) if ranges.uniform_number(it) != 0}
    return tensors.gather(x, Windows(moved, None, shape, offsets, shape).indices(x))


def _starts_inside(x: Tensor, starts: Sequence[Tensor], shape: Sequence[Any]) -> list[Tensor]:
    return [
        as_tensor(0) if agree(length, size) else _moved_inside(start, length - size)[0]
        for start, length, size in zip(starts, x.shape, shape, strict=True)
    ]


def _dynamic_slice(x: Tensor, *starts: Tensor, out: Any, **_: Any) -> Tensor:
    return _window_at(x, _starts_inside(x, starts, out), out)


def _dynamic_update_slice(x: Tensor, window: Tensor, *starts: Tensor, **_: Any) -> Tensor:
    return updates.update_slice(x, window, _starts_inside(x, starts, window.shape))


def _scattered(x: Tensor, given: Tensor, values: Tensor, numbers: Any) -> tuple[Windows, Tensor]:
    """The windows, and the values with the rows' axes first: that is XLA's order of writing."""
    batched = dict(
        zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    rows = [at for at in range(values.ndim) if at not in numbers.update_window_dims]
    values = indexing.transpose(values, [*rows, *numbers.update_window_dims])
    gone = [*numbers.inserted_window_dims, *batched]
    offsets = _kept_axes(x, gone, range(len(rows), values.ndim))
    sizes = [values.shape[offsets[axis]] if axis in offsets else 1 for axis in range(x.ndim)]
    indexed = numbers.scatter_dims_to_operand_dims
    return _windows(x, given, indexed, batched, sizes, offsets, values.shape), values


def _update_window(
    x: Tensor, windows: Windows, values: Tensor, combine: Combine, row: Callable[[Tensor], Tensor]
) -> Tensor:
    """With the one window that `row` picks. Only it is touched, so a loop can do this in place."""
    starts = [
        row(windows.starts[axis]).reshape(()) if axis in windows.starts else as_tensor(0)
        for axis in range(x.ndim)
    ]
    old = _window_at(x, starts, windows.sizes)
    new = combine(old, row(values).reshape(windows.sizes))
    if windows.is_inside is not None:
        new = apply("where", row(windows.is_inside).reshape(()), new, old)
    return updates.update_slice(x, new, starts)


def _update_in_turn(x: Tensor, windows: Windows, values: Tensor, combine: Combine) -> Tensor:
    """For the ways of combining that the compiler has no scatter for."""
    ndim = len(windows.rows)
    count = functools.reduce(operator.mul, values.shape[:ndim], 1)

    def body(step: Tensor, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        def row(each: Tensor) -> Tensor:
            return indexing.take(each.reshape(count, *each.shape[ndim:]), step, 0)

        return [_update_window(states[0], windows, values, combine, row)], []

    return control.scan(body, [x], count)[0][0]


def _at_once(how: Any, x: Tensor, windows: Windows, values: Tensor) -> Tensor:
    is_kept = True if windows.is_kept is None else windows.is_kept
    return updates.scatter(how, x, windows.indices(x), values, is_kept)


def _scatter(how: str) -> Callable[..., Tensor]:
    def scatter(
        x: Tensor, given: Tensor, values: Tensor, dimension_numbers: Any, mode: Any, **options: Any
    ) -> Tensor:
        if how == "set" and options["update_jaxpr"] is not None:
            refusals.refuse("JAX's .at[].apply")
        if agree(x.size, 0) or agree(values.size, 0):
            return x
        windows, values = _scattered(x, given, values, dimension_numbers)
        if mode == Mode.CLIP:
            windows = Windows(windows.starts, None, windows.sizes, windows.offsets, windows.shape)
        combine = _COMBINATIONS[how]
        is_one_window = all(agree(values.shape[axis], 1) for axis in windows.rows)
        if is_one_window and not leniency.is_on():
            return _update_window(x, windows, values, combine, lambda each: each)
        if how in ("set", "add"):
            return _at_once(how, x, windows, values)
        if how == "subtract":
            return _at_once("add", x, windows, -values)
        if how == "multiply":
            return _update_in_turn(x, windows, values, combine)
        return _extremes(how, x, windows, values)

    return scatter


def _extremes(op: str, x: Tensor, windows: Windows, values: Tensor) -> Tensor:
    """All that tie for an entry, the old one included, share its gradient equally."""
    old, new = rules.held(x), rules.held(values)
    if calls.is_keeping() and x.kind == "float":
        result = whole.scatter_extreme(op, old, windows.indices(x), new, windows.is_kept)
    else:
        result = rules.held(_update_in_turn(old, windows, new, _COMBINATIONS[op]))
    if not (x.moves or values.moves):
        return result
    is_winning = values == tensors.gather(result, windows.indices(x))
    is_staying = x == result
    if x.moves:  # a NaN that nothing is written to keeps its gradient
        zeros = tensors.broadcast_to(cast(0, x.dtype), x.shape)
        is_staying |= _at_once("add", zeros, windows, tensors.broadcast_to(1, values.shape)) == 0
    winners = _at_once("add", cast(is_staying, x.dtype), windows, cast(is_winning, x.dtype))
    total = _at_once("add", rules.masked(x, is_staying), windows, rules.masked(values, is_winning))
    return rules.ruled(result, total / apply("maximum", winners, 1))


_COMBINATIONS: dict[str, Combine] = {
    "set": lambda old, new: new,
    **{op: functools.partial(apply, op) for op in ("add", "subtract", "multiply")},
    "minimum": elementwise.minimum,
    "maximum": elementwise.maximum,
}

RULES: dict[str, Callable[..., Any]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter("set"),
    "scatter-add": _scatter("add"),
    "scatter-sub": _scatter("subtract"),
    "scatter-mul": _scatter("multiply"),
    "scatter-min": _scatter("minimum"),
    "scatter-max": _scatter("maximum"),
}
