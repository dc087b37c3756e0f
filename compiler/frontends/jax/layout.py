"""JAX's primitives that make arrays, or rearrange their entries in a way that is known at once."""

from collections.abc import Callable
from typing import Any

from gradmark.compiler.arrays import functions, indexing, shaping, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import along, as_tensor, cast, iota, placed

# They say where and how an array is kept, which means nothing to a kernel.
IDENTITIES = ["copy", "name", "sharding_constraint"]
IDENTITIES_OF_SEVERAL = ["device_put", "optimization_barrier"]


def _iota(dimension: int, out: Any, out_dtype: Any, **_: Any) -> Tensor:
    return cast(placed(iota(out[dimension]), out, [dimension]), out_dtype)


def _broadcast(x: Tensor, broadcast_dimensions: Any, out: Any, **_: Any) -> Tensor:
    return placed(x, out, broadcast_dimensions)


def _reshape(x: Tensor, out: Any, dimensions: Any = None, **_: Any) -> Tensor:
    return (x if dimensions is None else indexing.transpose(x, dimensions)).reshape(out)


def _slice(x: Tensor, start_indices: Any, strides: Any, out: Any, **_: Any) -> Tensor:
    cuts = zip(range(x.ndim), start_indices, strides or [1] * x.ndim, strict=True)
    return tensors.view(x, out, [*cuts])


def _split(x: Tensor, sizes: Any, axis: int, **_: Any) -> list[Tensor]:
    parts, start = [], 0
    for size in sizes:
        parts.append(along(x, axis, slice(start, start + size)))
        start += size
    return parts


def _pad(x: Tensor, value: Tensor, padding_config: Any, **_: Any) -> Tensor:
    for axis, (before, after, between) in enumerate(padding_config):
        x = shaping.pad_axis(x, value, axis, before, after, between)
    return x


def _platform(platforms: Any, **_: Any) -> Tensor:
    return as_tensor(next(at for at, it in enumerate(platforms) if it is None or "cpu" in it))


RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(IDENTITIES, lambda x, **_: x),
    **dict.fromkeys(IDENTITIES_OF_SEVERAL, lambda *arrays, **_: arrays),
    "iota": _iota,
    "empty": lambda out, out_dtype, **_: tensors.broadcast_to(cast(0, out_dtype), out),
    "dim_as_value": lambda dim, **_: as_tensor(dim),
    "platform_index": _platform,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, out, **_: x.reshape(out),
    "transpose": lambda x, permutation, **_: indexing.transpose(x, permutation),
    "rev": lambda x, dimensions, **_: functions.flip(x, dimensions),
    "slice": _slice,
    "split": _split,
    "concatenate": lambda *parts, dimension, **_: tensors.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: tensors.stack(parts, axis),
    "unstack": lambda x, axis, **_: tensors.unstack(x, axis),
    "tile": lambda x, reps, **_: shaping.tile(x, reps),
    "pad": _pad,
}
