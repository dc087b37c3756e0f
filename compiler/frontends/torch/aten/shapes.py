"""The operations that copy entries to other places."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradmark.compiler.arrays import functions, indexing, symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import cast
from gradmark.compiler.frontends.torch import views
from gradmark.compiler.frontends.torch.aten import viewing
from gradmark.compiler.frontends.torch.aten.axes import axes_of, axis_of
from gradmark.compiler.frontends.torch.aten.promotion import promote_types
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import select


@aten("_unsafe_view")
def reshape_copy(x: Tensor, size: Sequence[Any]) -> Tensor:
    return views.reshaped(x, viewing.view(x.shape, size).shape)


@aten("unsafe_split", "unsafe_split_with_sizes")
def split_copies(x: Tensor, sizes: Any, dim: int = 0) -> list[Tensor]:
    """PyTorch allows writes to the parts or to the whole, but not to both."""
    return [window.read(x) for window in viewing.split(x.shape, sizes, dim)]


@aten("cat")
def concatenate(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = promote_types(*(x.dtype for x in parts))
    kept = [x for x in parts if not symbolic.shapes_agree(x.shape, (0,))] or parts[:1]
    return tensors.concatenate([cast(x, dtype) for x in kept], axis_of(dim, kept[0].ndim))


@aten("stack")
def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return concatenate([viewing.unsqueeze(x.shape, dim).read(x) for x in parts], dim)


@aten("repeat", layout="row-major")
def repeat(x: Tensor, repeats: Sequence[Any]) -> Tensor:
    extra = len(repeats) - x.ndim
    pairs = [*zip(repeats, (1,) * extra + x.shape, strict=True)]
    axes = [2 * axis + 1 for axis in range(extra, len(repeats))]
    tiles = tensors.placed(x, [n for pair in pairs for n in pair], axes)
    return tiles.reshape([count * length for count, length in pairs])


@aten("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    return functions.flip(x, axes_of(x, dims)) if dims else x


@aten("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return functions.roll(x, shifts[0])
    for shift, dim in zip(shifts, dims, strict=True):
        x = functions.roll(x, shift, axis_of(dim, x.ndim))
    return x


@aten("constant_pad_nd")
def pad(x: Tensor, widths: Sequence[Any], value: Any = 0) -> Tensor:
    """The widths begin with the last axis. A negative one cuts."""
    for at in range(len(widths) // 2):
        axis, before, after = x.ndim - 1 - at, widths[2 * at], widths[2 * at + 1]
        if before < 0 or after < 0:
            x = tensors.along(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        x = tensors.padded(x, value, axis, max(before, 0), max(after, 0))
    return x


def _pad_from_inside(mirrors: bool, x: Tensor, widths: Sequence[int]) -> Tensor:
    """With the entries next to each edge in reverse, or else with the edge again and again."""
    for at in range(len(widths) // 2):
        axis, before, after = x.ndim - 1 - at, widths[2 * at], widths[2 * at + 1]
        last = x.shape[axis] - 1
        if mirrors and max(before, after) > last:
            raise RuntimeError(f"the widths {widths} are too large for the shape {x.shape}")
        places = tensors.iota(x.shape[axis] + before + after) - before
        inside = last - abs(last - abs(places)) if mirrors else functions.clip(places, 0, last)
        x = indexing.take(x, inside, axis)
    return x


for _count in (1, 2, 3):
    aten(f"reflection_pad{_count}d")(partial(_pad_from_inside, True))
    aten(f"replication_pad{_count}d")(partial(_pad_from_inside, False))


@aten("block_diag", layout="row-major")
def block_diagonal(blocks: Sequence[Tensor]) -> Tensor:
    matrices = [x if x.ndim == 2 else x.reshape(1, x.size) for x in blocks]
    width, start, rows = sum(x.shape[1] for x in matrices), 0, []
    for x in matrices:
        rows.append(tensors.padded(x, 0, 1, start, width - start - x.shape[1]))
        start += x.shape[1]
    return concatenate(rows)


@aten("tril")
def lower_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return select(functions.above_diagonal(*x.shape[-2:]) <= diagonal, x, cast(0, x.dtype))


@aten("triu")
def upper_triangle(x: Tensor, diagonal: int = 0) -> Tensor:
    return select(functions.above_diagonal(*x.shape[-2:]) >= diagonal, x, cast(0, x.dtype))


@aten("diag_embed", layout="row-major")
def diagonal_matrix(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    rows = tensors.padded(x, 0, x.ndim - 1, max(-offset, 0), max(offset, 0))
    side = rows.shape[-1]
    is_on = functions.above_diagonal(side, side) == offset
    matrices = select(is_on, rows[..., None], cast(0, x.dtype))
    return functions.moveaxis(matrices, (-2, -1), (dim1, dim2))


@aten("diagonal_copy")
def diagonal_copy(x: Tensor, *options: int) -> Tensor:
    return viewing.diagonal(x.shape, *options).read(x)


@aten("select_scatter")
def with_row(x: Tensor, values: Tensor, *options: Any) -> Tensor:
    return viewing.select(x.shape, *options).written(x, cast(values, x.dtype))


@aten("slice_scatter")
def with_slice(x: Tensor, values: Tensor, *options: Any) -> Tensor:
    return viewing.sliced(x.shape, *options).written(x, cast(values, x.dtype))


@aten("diagonal_scatter")
def with_diagonal(x: Tensor, values: Tensor, *options: Any) -> Tensor:
    return viewing.diagonal(x.shape, *options).written(x, cast(values, x.dtype))


def _zeros(shape: Sequence[Any], like: Tensor) -> Tensor:
    return tensors.broadcast_to(cast(0, like.dtype), shape)


@aten("select_backward", layout="row-major")
def select_backward(g: Tensor, shape: Sequence[Any], *options: Any) -> Tensor:
    return with_row(_zeros(shape, g), g, *options)


@aten("slice_backward", layout="row-major")
def slice_backward(g: Tensor, shape: Sequence[Any], *options: Any) -> Tensor:
    return with_slice(_zeros(shape, g), g, *options)


@aten("diagonal_backward", layout="row-major")
def diagonal_backward(g: Tensor, shape: Sequence[Any], *options: Any) -> Tensor:
    return with_diagonal(_zeros(shape, g), g, *options)
