"""NumPy's subscripts, `take` and products, as views, gathers and sums of tensors."""

import math
import string
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.arrays import routines, symbolic, tensors
from gradmark.compiler.arrays.symbolic import Length, agree, value_of
from gradmark.compiler.arrays.tensors import Cut, Tensor, as_tensor, iota, placed

# A matrix product is fused with the work around it, unless BLAS would be quicker.
MAX_PRODUCT_SIDE = 64  # one that is longer in all three ways goes to BLAS at any size
MIN_BLAS_SIDE = 8
MIN_BLAS_COLUMNS = 16  # for many rows, which run in vectors
MAX_FUSED_FACTOR = 1024  # numbers in the smallest of its three matrices
MAX_BLAS_RESULT = 2**24  # numbers; all pairs of narrow rows are not held whole beyond that

Labels = Sequence[Any]  # one for each axis of an operand
Lengths = Mapping[Any, Any]  # by label


def subscript(value: Any, key: Any) -> Tensor:
    x, keys = as_tensor(value), [*key] if isinstance(key, tuple) else [key]
    is_advanced = [not (each is None or each is ... or isinstance(each, slice)) for each in keys]
    at = [place for place, advanced in enumerate(is_advanced) if advanced]
    are_adjacent = not at or at[-1] - at[0] + 1 == len(at)
    if not any(each is ... for each in keys):
        keys.append(...)
    if (spare := x.ndim - sum(each is not None and each is not ... for each in keys)) < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    dots = next(place for place, each in enumerate(keys) if each is ...)
    keys[dots : dots + 1] = [slice(None)] * spare

    shape, cuts, arrays, first = list[int](), list[Cut](), dict[int, Tensor](), None
    for each in keys:
        if each is None:
            shape.append(1)
            continue
        length = x.shape[len(cuts)]
        if isinstance(each, slice):
            start, step, count = symbolic.span(each, length)
            cuts.append((len(shape), start, step))
            shape.append(count)
            continue
        first = len(shape) if first is None else first
        if isinstance(each, int | np.integer | Length) and not isinstance(each, bool):
            if not -length <= (index := symbolic.as_index(each)) < length:
                raise IndexError(f"the index {index} is out of range for a length of {length}")
            cuts.append((None, index + length if index < 0 else index, 1))
        else:
            arrays[len(shape)] = as_tensor(each)
            cuts.append((len(shape), 0, 1))
            shape.append(length)
    cut = tensors.view(x, shape, cuts)
    return _gathered(cut, arrays, first if first and are_adjacent else 0) if arrays else cut


def _gathered(x: Tensor, arrays: dict[int, Tensor], first: int) -> Tensor:
    """The indices' common shape goes before the `first` of the other axes."""
    common = symbolic.broadcast_shapes(*(each.shape for each in arrays.values()))
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    lengths = [x.shape[axis] for axis in others]
    shape, end = (*lengths[:first], *common, *lengths[first:]), first + len(common)
    indices = {at: placed(it, shape, range(end - it.ndim, end)) for at, it in arrays.items()}
    for place, axis in enumerate(others):
        indices[axis] = placed(iota(x.shape[axis]), shape, [place + len(common) * (place >= first)])
    return tensors.gather(x, [indices[axis] for axis in range(x.ndim)])


def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    x = tensors.reshape(a, -1) if axis is None else as_tensor(a)
    [along] = tensors.axes_of(axis or 0, x.ndim)
    return _gathered(x, {along: as_tensor(indices)}, along)


def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Tensor:
    x, index = as_tensor(arr), as_tensor(indices)
    [along] = tensors.axes_of(axis, x.ndim)
    shape = symbolic.broadcast_shapes(index.shape, (*x.shape[:along], 1, *x.shape[along + 1 :]))
    all_ = [
        placed(iota(length), shape, [at]) if at != along else tensors.broadcast_to(index, shape)
        for at, length in enumerate(x.shape)
    ]
    return tensors.gather(x, all_)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    x = as_tensor(a)
    order = tensors.axes_of(range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    return placed(x, [x.shape[at] for at in order], [*map(order.index, range(x.ndim))])


def matrix_transpose(x: Any) -> Tensor:
    ndim = as_tensor(x).ndim
    return transpose(x, [*range(ndim - 2), ndim - 1, ndim - 2])


def is_large_product(rows: int, inner: int, columns: int) -> bool:
    """Whether a product of matrices with these sides is best left to BLAS."""
    shortest, middle, _ = sorted([rows, inner, columns])
    if shortest > MAX_PRODUCT_SIDE:
        return True
    if columns < MIN_BLAS_COLUMNS and rows > middle:
        return False
    is_wide = shortest >= MIN_BLAS_SIDE and shortest * middle > MAX_FUSED_FACTOR
    return is_wide and (rows * columns <= MAX_BLAS_RESULT or inner > shortest)


class _Roles(NamedTuple):
    """The labels of two operands, by their place in a product of stacks of matrices."""

    stack: list[Any]
    rows: list[Any]
    inner: list[Any]
    columns: list[Any]

    @classmethod
    def of(cls, ours: Labels, theirs: Labels, needed: Container[Any]) -> "_Roles":
        shared = [it for it in dict.fromkeys(ours) if it in theirs]
        return cls(
            stack=[it for it in shared if it in needed],
            rows=[it for it in dict.fromkeys(ours) if it in needed and it not in shared],
            inner=[it for it in shared if it not in needed],
            columns=[it for it in dict.fromkeys(theirs) if it in needed and it not in shared],
        )


def is_left_to_blas(ours: Labels, theirs: Labels, needed: Container[Any], lengths: Lengths) -> bool:
    _, *sides = _Roles.of(ours, theirs, needed)
    return is_large_product(*(math.prod(value_of(lengths[it]) for it in side) for side in sides))


def contract(operands: Sequence[Any], labels: Sequence[Labels], kept: Labels) -> Tensor:
    """As `einsum`, from the left, with any objects for labels."""
    arrays, lengths = [*map(as_tensor, operands)], dict[Any, int]()
    for x, own in zip(arrays, labels, strict=True):
        pairs = zip(own, x.shape, strict=True)
        lengths |= {it: n for it, n in pairs if agree(lengths.get(it, 1), 1)}
    dtype = tensors.common_dtype(*arrays)
    arrays = [tensors.cast(x, dtype) for x in arrays]

    result, own = arrays[0], labels[0]
    for at, (x, theirs) in enumerate(zip(arrays, labels, strict=True)):
        needed = {*kept, *(it for later in labels[at + 1 :] for it in later)}
        if at and dtype.kind == "f" and is_left_to_blas(own, theirs, needed, lengths):
            roles = _Roles.of(own, theirs, needed)
            a = _as_matrices(result, own, [roles.stack, roles.rows, roles.inner], lengths)
            b = _as_matrices(x, theirs, [roles.stack, roles.inner, roles.columns], lengths)
            own = [*roles.stack, *roles.rows, *roles.columns]
            result = routines.matrix_product(a, b).reshape([lengths[it] for it in own])
            continue
        all_ = [*dict.fromkeys([*own, *theirs])]
        result = _over(result, own, all_, lengths)
        if at:
            result = result * _over(x, theirs, all_, lengths)
        own = [it for it in all_ if it in needed]
        result = _summed(result, all_, own)
    return tensors.cast(_over(result, own, kept, lengths), dtype)


def _over(x: Tensor, own: Labels, all_: Labels, lengths: Lengths) -> Tensor:
    return placed(x, [lengths[it] for it in all_], [*map(all_.index, own)])


def _summed(x: Tensor, own: Labels, kept: Labels) -> Tensor:
    axes = [axis for axis, label in enumerate(own) if label not in kept]
    return tensors.reduce("sum", x, axes) if axes else x


def _as_matrices(x: Tensor, own: Labels, groups: Sequence[Labels], lengths: Lengths) -> Tensor:
    """The groups label the stack, the rows and the columns. Any other axis is summed."""
    kept = [it for group in groups for it in group]
    all_ = [*dict.fromkeys([*kept, *own])]
    stack, rows, columns = ([lengths[it] for it in group] for group in groups)
    summed = _summed(_over(x, own, all_, lengths), all_, kept)
    return summed.reshape([*stack, math.prod(rows), math.prod(columns)])


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels_of(term: str, ndim: int) -> list[Any]:
        before, dots, after = term.partition("...")
        unnamed = ndim - len(before) - len(after) if dots else 0
        return [*before, *range(-unnamed, 0), *after]

    terms = inputs.split(",")
    labels = [labels_of(term, as_tensor(x).ndim) for term, x in zip(terms, operands, strict=True)]
    if not arrow:
        output = "..." + "".join(it for it in sorted(string.ascii_letters) if inputs.count(it) == 1)
    batch = max(sum(isinstance(it, int) for it in own) for own in labels)
    return contract(operands, labels, labels_of(output, len(output.replace("...", "")) + batch))


def matmul(a: Any, b: Any) -> Tensor:
    left, rows = ("j", "") if as_tensor(a).ndim == 1 else ("...ij", "i")
    right, columns = ("j", "") if as_tensor(b).ndim == 1 else ("...jk", "k")
    return einsum(f"{left},{right}->...{rows}{columns}", a, b)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    pairs = dict(
        zip(tensors.axes_of(theirs, right.ndim), tensors.axes_of(ours, left.ndim), strict=True)
    )
    labels = [[*range(left.ndim)], [pairs.get(at, left.ndim + at) for at in range(right.ndim)]]
    kept = [it for own in labels for it in own if it not in pairs.values()]
    return contract([left, right], labels, kept)


def dot(a: Any, b: Any) -> Tensor:
    if not (as_tensor(a).ndim and as_tensor(b).ndim):
        return tensors.apply("multiply", a, b)
    return tensordot(a, b, ([-1], [max(0, as_tensor(b).ndim - 2)]))
