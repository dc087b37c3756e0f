"""The operations whose results share the memory of their operand. Each is given its shape."""

import math
from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import refusals, symbolic
from gradmark.compiler.arrays.symbolic import agree
from gradmark.compiler.arrays.tensors import Cut
from gradmark.compiler.frontends.torch import views
from gradmark.compiler.frontends.torch.aten.axes import axis_of, with_length
from gradmark.compiler.frontends.torch.aten.registry import aten_view
from gradmark.compiler.frontends.torch.sizes import NO_END
from gradmark.compiler.frontends.torch.views import Shape, View, Window

aten_view("alias")(views.whole)


@aten_view("view", "_reshape_alias")
def view(shape: Shape, size: Any, strides: Any = None) -> View:
    if not isinstance(size, Sequence):
        refusals.refuse("a view of a tensor's bits as another dtype")
    known = [n for n in size if not agree(n, -1)]
    full = tuple(math.prod(shape) // math.prod(known) if agree(n, -1) else n for n in size)
    if len(known) < len(size) - 1 or math.prod(full) != math.prod(shape):
        raise RuntimeError(f"the shape {size} is invalid for a tensor of shape {shape}")
    return views.reshaping(shape, full)


@aten_view("select")
def select(shape: Shape, dim: int, index: Any) -> Window:
    axis = axis_of(dim, len(shape))
    if not shape or not -shape[axis] <= index < shape[axis]:
        raise IndexError(f"the index {index} is out of range for a tensor of shape {shape}")
    return _without(shape, {axis: index + shape[axis] if index < 0 else index})


def _without(shape: Shape, positions: dict[int, Any]) -> Window:
    """With those axes fixed at those positions."""
    kept = [axis for axis in range(len(shape)) if axis not in positions]
    cuts: list[Cut] = [
        (None, positions[axis], 1) if axis in positions else (kept.index(axis), 0, 1)
        for axis in range(len(shape))
    ]
    return Window(tuple(shape[axis] for axis in kept), tuple(cuts))


@aten_view("slice")
def sliced(shape: Shape, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Window:
    if step <= 0:
        raise ValueError("a slice's step must be positive")
    axis = axis_of(dim, len(shape))
    part = slice(start, None if symbolic.value_of(end) == NO_END else end, step)
    first, step, count = symbolic.span(part, shape[axis])
    return _span(shape, axis, first, count, step)


def _span(shape: Shape, axis: int, start: Any, count: Any, step: int = 1) -> Window:
    cuts = [(at, start, step) if at == axis else (at, 0, 1) for at in range(len(shape))]
    return Window(with_length(shape, axis, count), tuple(cuts))


@aten_view("unbind")
def unbind(shape: Shape, dim: int = 0) -> list[Window]:
    axis = axis_of(dim, len(shape))
    return [_without(shape, {axis: at}) for at in range(shape[axis])]


@aten_view("split", "split_with_sizes")
def split(shape: Shape, sizes: Any, dim: int = 0) -> list[Window]:
    axis = axis_of(dim, len(shape))
    length = shape[axis]
    if not isinstance(sizes, Sequence):
        whole_parts = (length - 1) // sizes if length else 0
        sizes = [*(sizes for _ in range(whole_parts)), length - sizes * int(whole_parts)]
    if sum(sizes) != length:
        raise RuntimeError(f"the sizes {sizes} do not add up to the length {length}")
    windows, start = [], 0
    for size in sizes:
        windows.append(_span(shape, axis, start, size))
        start += size
    return windows


@aten_view("squeeze")
def squeeze(shape: Shape, dim: Any = None) -> Window:
    if dim is None:
        dim = range(len(shape))
    dims = [dim] if isinstance(dim, int) else dim
    axes = [axis_of(each, len(shape)) for each in dims]
    return _without(shape, {axis: 0 for axis in axes if shape and shape[axis] == 1})


@aten_view("unsqueeze")
def unsqueeze(shape: Shape, dim: int) -> Window:
    axis = axis_of(dim, len(shape) + 1)
    cuts = tuple((at if at < axis else at + 1, 0, 1) for at in range(len(shape)))
    return Window((*shape[:axis], 1, *shape[axis:]), cuts)


@aten_view("permute")
def permute(shape: Shape, dims: Sequence[int]) -> Window:
    order = [axis_of(each, len(shape)) for each in dims]
    cuts = tuple((order.index(axis), 0, 1) for axis in range(len(shape)))
    return Window(tuple(shape[axis] for axis in order), cuts)


@aten_view("transpose", "t")
def transpose(shape: Shape, first: int = 0, second: int = -1) -> Window:
    a, b = axis_of(first, len(shape)), axis_of(second, len(shape))
    return permute(shape, [{a: b, b: a}.get(axis, axis) for axis in range(len(shape))])


@aten_view("expand")
def expand(shape: Shape, size: Sequence[Any], implicit: bool = False) -> Window:
    extra = len(size) - len(shape)
    if extra < 0:
        raise RuntimeError(f"a tensor of shape {shape} cannot be expanded to {size}")
    full, cuts = [*size], list[Cut]()
    for axis, length in enumerate(shape, extra):
        if agree(size[axis], -1) or agree(size[axis], length):
            full[axis] = length
            cuts.append((axis, 0, 1))
        elif length == 1:
            cuts.append((None, 0, 1))
        else:
            raise RuntimeError(f"a tensor of shape {shape} cannot be expanded to {size}")
    return Window(tuple(full), tuple(cuts))


@aten_view("unfold")
def unfold(shape: Shape, dim: int, size: int, step: int) -> View:
    axis = axis_of(dim, len(shape))
    if not shape or size > shape[axis]:
        raise RuntimeError(f"a tensor of shape {shape} has no run of {size} along the axis {dim}")
    count = (shape[axis] - size) // step + 1
    return views.Runs((*with_length(shape, axis, count), size), axis, step)


@aten_view("diagonal")
def diagonal(shape: Shape, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Window:
    starts = {axis_of(dim1, len(shape)): max(-offset, 0), axis_of(dim2, len(shape)): max(offset, 0)}
    length = max(min(shape[axis] - start for axis, start in starts.items()), 0)
    others = [axis for axis in range(len(shape)) if axis not in starts]
    cuts = tuple(
        (len(others), starts[axis], 1) if axis in starts else (others.index(axis), 0, 1)
        for axis in range(len(shape))
    )
    return Window((*(shape[axis] for axis in others), length), cuts)
