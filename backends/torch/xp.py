"""`xp` on PyTorch: NumPy's signatures and meaning, each on the operation an expert would call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradmark.backends.torch import extras, loops, reductions, xp_transforms
from gradmark.backends.torch.promotion import in_one_dtype, promoting
from gradmark.backends.xp import derived, names, namespace
from gradmark.problems.definition import Function

Shape = int | tuple[int, ...] | list[int]


def asarray(a: Any, dtype: torch.dtype | None = None) -> Tensor:
    if isinstance(a, Tensor):
        return a if dtype is None else a.to(dtype)
    if isinstance(a, list | tuple) and any(isinstance(each, Tensor | list | tuple) for each in a):
        return torch.stack([asarray(each, dtype) for each in a])
    return torch.tensor(a, dtype=dtype)


def _unary(function: Function) -> Function:
    return lambda x: function(x if isinstance(x, Tensor) else asarray(x))


def _binary(function: Function) -> Function:
    def on_tensors(x1: Any, x2: Any) -> Any:
        if isinstance(x1, Tensor) and isinstance(x2, Tensor):
            return function(x1, x2)
        floats = [x.dtype for x in (x1, x2) if isinstance(x, Tensor) and x.is_floating_point()]
        dtype = floats[0] if floats else None
        return function(asarray(x1, dtype), asarray(x2, dtype))

    return on_tensors


def _fourier(name: str) -> Function:
    transform = getattr(torch.fft, name)
    return lambda a, n=None, axis=-1, norm=None: transform(a, n, axis, norm)


def _tuple(shape: Shape) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def transpose(a: Tensor, axes: list[int] | None = None) -> Tensor:
    return a.permute(tuple(reversed(range(a.ndim))) if axes is None else axes)


def expand_dims(a: Tensor, axis: Shape) -> Tensor:
    axes = _tuple(axis)
    for each in sorted(each % (a.ndim + len(axes)) for each in axes):
        a = a.unsqueeze(each)
    return a


def concatenate(arrays: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    if axis is None:
        return torch.cat([array.reshape(-1) for array in arrays])
    return torch.cat(tuple(arrays), axis)


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`torch.split` has one gradient for all its pieces, where slices have one each."""
    length, cuts = ary.shape[axis], indices_or_sections
    if isinstance(cuts, int):
        sizes = [length // cuts] * cuts
    else:
        sizes = [int(stop - start) for start, stop in zip([0, *cuts], [*cuts, length], strict=True)]
    if min(sizes) < 0 or sum(sizes) != length:  # they overlap, or the division is not even
        return [*derived.DERIVED["split"](None, ary, cuts, axis)]
    return [*torch.split(ary, sizes, axis)]


def roll(a: Tensor, shift: Shape, axis: Shape | None = None) -> Tensor:
    return a.roll(shift) if axis is None else a.roll(shift, axis)


def take(a: Tensor, indices: Any, axis: int | None = None) -> Tensor:
    if axis is None:
        a, axis = a.reshape(-1), 0
    indices = asarray(indices)
    flat = indices if indices.ndim == 1 else indices.reshape(-1)
    try:
        taken = a.index_select(axis, flat)  # its backward is twice as quick as indexing's
    except (IndexError, RuntimeError):  # it refuses negative indices
        taken = a.index_select(axis, _from_start(flat, a.shape[axis]))
    if indices.ndim == 1:
        return taken
    axis %= a.ndim
    return taken.reshape((*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :]))


def scatter_add(target: Tensor, index: Tensor, values: Any) -> Tensor:
    row = target.shape[1:]
    values = asarray(values, target.dtype)
    if index.ndim != 1 or values.shape != (len(index), *row):
        values = values.expand((*index.shape, *row)).reshape((-1, *row))
        index = index.reshape(-1)
    try:
        return target.index_add(0, index.long(), values)  # its quick kernel needs 64 bits
    except (IndexError, RuntimeError):  # it refuses negative indices
        return target.index_add(0, _from_start(index, len(target)), values)


def _from_start(index: Tensor, length: int) -> Tensor:
    index = index.long()
    return torch.where(index < 0, index + length, index)


def clip(a: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        min, max = (None if bound is None else asarray(bound, a.dtype) for bound in (min, max))
    return torch.clamp(a, min, max)


def dot(a: Tensor, b: Tensor) -> Tensor:
    if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
        return a * b
    return torch.matmul(*in_one_dtype([a, b])) if b.ndim <= 2 else tensordot(a, b, ([-1], [-2]))


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    dims = axes if isinstance(axes, int) else [list(_tuple(each)) for each in axes]
    a, b = in_one_dtype([a, b])
    product: Tensor = torch.tensordot(a, b, dims)
    return product


def _unchecked_when_compiled(checked: Function, unchecked: Function) -> Function:
    """A compiled scan cannot hold the check that raises an error, so a bad matrix gives NaNs."""

    def either(a: Tensor, **options: Any) -> Any:
        if not torch.compiler.is_compiling():
            return checked(a, **options)
        result, status = unchecked(a, **options)
        return torch.where(status[..., None, None] == 0, result, torch.nan)

    return either


def solve(a: Tensor, b: Tensor) -> Any:
    """PyTorch takes `b` for a batch of vectors if its shape allows, and NumPy never does."""
    a, b = in_one_dtype([a, b])
    may_be_mistaken = b.ndim > 1 and b.ndim == a.ndim - 1
    return torch.linalg.solve(a, b[None] if may_be_mistaken else b)


def rounded(a: Any, decimals: int = 0) -> Any:
    a = asarray(a)
    if not decimals or (decimals > 0 and not a.is_floating_point()):
        return a.round()
    return a.round(decimals=decimals) if a.is_floating_point() else rounded(1.0 * a, decimals).to(a)


def _filled(function: Function) -> Function:
    return lambda shape, dtype=None: function(shape, dtype=dtype)


def full(shape: Shape, fill_value: Any, dtype: torch.dtype | None = None) -> Tensor:
    return asarray(fill_value, dtype).expand(_tuple(shape)).clone()


def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> Tensor:
    return torch.linspace(start, stop, num if endpoint else num + 1, dtype=dtype)[:num]


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Tensor:
    return torch.ones(N, N if M is None else M, dtype=dtype).triu(k).tril(k)


_SAME = """
    ravel swapaxes moveaxis broadcast_to where hstack vstack kron arange
    linalg.pinv linalg.det linalg.slogdet linalg.eigh
    linalg.eigvalsh linalg.qr linalg.svd linalg.svdvals linalg.matrix_power linalg.matrix_norm
""".split()

_RESPELLED: dict[str, Any] = {
    "array": asarray,
    **{name: _filled(getattr(torch, name)) for name in "zeros ones zeros_like ones_like".split()},
    "full_like": lambda a, fill_value, dtype=None: torch.full_like(a, fill_value, dtype=dtype),
    "matmul": promoting(torch.matmul),
    "einsum": promoting(torch.einsum),
    "linalg.solve": solve,
    "linalg.inv": _unchecked_when_compiled(torch.linalg.inv, torch.linalg.inv_ex),
    "linalg.cholesky": _unchecked_when_compiled(torch.linalg.cholesky, torch.linalg.cholesky_ex),
    "round": rounded,
    "floor_divide": _binary(lambda x1, x2: torch.div(x1, x2, rounding_mode="floor")),
    "equal": _binary(torch.eq),
    "imag": lambda val: val.imag if val.is_complex() else torch.zeros_like(val),
    "conj": lambda x: asarray(x).conj().resolve_conj(),
    "xlogy": torch.special.xlogy,
    "searchsorted": lambda a, v, side="left": torch.searchsorted(a, v, side=side),
    "broadcast_arrays": torch.broadcast_tensors,
    "unstack": lambda x, axis=0: x.unbind(axis),
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2),
    "vecdot": lambda x1, x2, axis=-1: torch.linalg.vecdot(*in_one_dtype([x1, x2]), dim=axis),
    **{f"fft.{name}": _fourier(name) for name in ("fft", "ifft", "rfft", "irfft")},
    "fft.fftn": lambda a, s=None, axes=None, norm=None: torch.fft.fftn(a, s, axes, norm),
    "fft.ifftn": lambda a, s=None, axes=None, norm=None: torch.fft.ifftn(a, s, axes, norm),
    "fft.fftshift": lambda x, axes=None: torch.fft.fftshift(x, axes),
    "fft.ifftshift": lambda x, axes=None: torch.fft.ifftshift(x, axes),
    "astype": lambda x, dtype: x.to(dtype),
    "power": lambda x1, x2: x1**x2,
    "reshape": lambda a, shape: a.reshape(shape),
    "squeeze": lambda a, axis=None: a.squeeze() if axis is None else a.squeeze(axis),
    "stack": lambda arrays, axis=0: torch.stack([asarray(each) for each in arrays], axis),
    "flip": lambda m, axis=None: m.flip(tuple(range(m.ndim)) if axis is None else _tuple(axis)),
    "tile": lambda A, reps: A.tile(_tuple(reps)),
    "repeat": lambda a, repeats, axis=None: a.repeat_interleave(repeats, axis),
    "take_along_axis": lambda arr, indices, axis=-1: arr.take_along_dim(indices.long(), axis),
    "sort": lambda a, axis=-1: (a.ravel().sort() if axis is None else a.sort(axis)).values,
    "argsort": lambda a, axis=-1: a.ravel().argsort() if axis is None else a.argsort(axis),
    "diff": lambda a, n=1, axis=-1: a.diff(n, axis),
    "outer": lambda a, b: torch.outer(a.reshape(-1), b.reshape(-1)),
    "trace": lambda a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2).sum(-1),
    "diag": lambda v, k=0: v.diag(k),
    "tril": lambda m, k=0: m.tril(k),
    "triu": lambda m, k=0: m.triu(k),
}

_WRITTEN_OUT: list[Function] = [
    *(asarray, transpose, expand_dims, concatenate, split, roll, take, scatter_add, clip),
    *(dot, tensordot, full, linspace, eye),
]


def make() -> namespace.Xp:
    members = namespace.members_of(torch, [*_SAME, *names.DTYPES])
    members |= {name: _unary(getattr(torch, name)) for name in names.UNARY}
    special = [name for name in names.SPECIAL if name not in (*_RESPELLED, *reductions.MEMBERS)]
    members |= {name: _unary(getattr(torch.special, name)) for name in special}
    binary = [name for name in names.BINARY if name not in _RESPELLED]
    members |= {name: _binary(getattr(torch, name)) for name in binary}
    members |= {function.__name__: function for function in _WRITTEN_OUT}
    members |= _RESPELLED | reductions.MEMBERS | xp_transforms.MEMBERS | extras.MEMBERS
    xp = namespace.make_xp("PyTorch", members=members)
    vars(xp).update(
        scan=partial(xp_transforms.scan, xp),
        while_loop=partial(loops.while_loop, xp),
        call_if_any=loops.call_if_any,
        switch=partial(loops.switch, xp),
        checks_indices=True,
    )
    return xp
