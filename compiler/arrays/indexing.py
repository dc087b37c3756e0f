"""NumPy's subscripts, `take` and products, as views, gathers and sums of tensors."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import symbolic, tensors
from gradmark.compiler.arrays.symbolic import Length, agree, value_of
from gradmark.compiler.arrays.tensors import Cut, Tensor, as_tensor, iota, placed
from gradmark.compiler.errors import UnsupportedError

MAX_PRODUCT_SIDE = 64  # a matrix product that is longer in all three ways is best left to BLAS


def subscript(value: Any, key: Any) -> Tensor:
    x, keys = as_tensor(value), [*key] if isinstance(key, tuple) else [key]
    is_advanced = [not (each is None or each is ... or isinstance(each, slice)) for each in keys]
    at = [place for place, advanced in enumerate(is_advanced) if advanced]
    are_adjacent = not at or at[-1] - at[0] + 1 == len(at)
    if not any(each is ... for each in keys):
        keys.append(...)
    if (spare := x.ndim - sum(each is not None and each is not ... for each in keys)) < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    keys = [it for each in keys for it in ([slice(None)] * spare if each is ... else [each])]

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
    return _gathered(cut, arrays, (first or 0) * are_adjacent) if arrays else cut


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


def contract(
    operands: Sequence[Any], labels: Sequence[Sequence[Any]], kept: Sequence[Any]
) -> Tensor:
    """As `einsum`, from the left, with any objects for labels."""
    arrays, lengths = [*map(as_tensor, operands)], dict[Any, int]()
    for x, own in zip(arrays, labels, strict=True):
        pairs = zip(own, x.shape, strict=True)
        lengths |= {it: n for it, n in pairs if agree(lengths.get(it, 1), 1)}
    dtype = tensors.common_dtype(*arrays)
    arrays = [tensors.cast(x, dtype) for x in arrays]

    def over(x: Tensor, own: Sequence[Any], all_: Sequence[Any]) -> Tensor:
        return placed(x, [lengths[it] for it in all_], [*map(all_.index, own)])

    result, own = arrays[0], [*labels[0]]
    for at in range(len(arrays)):
        all_ = [*dict.fromkeys([*own, *labels[at]])]
        needed = {*kept, *(it for later in labels[at + 1 :] for it in later)}
        summed = [it for it in all_ if it not in needed]
        result = over(result, own, all_)
        if at:
            sides = {*own} - {*labels[at]}, {*labels[at]} - {*own}, {*own} & {*labels[at]} - needed
            _refuse_if_large([math.prod(value_of(lengths[it]) for it in side) for side in sides])
            result = result * over(arrays[at], labels[at], all_)
        result = tensors.reduce("sum", result, [*map(all_.index, summed)]) if summed else result
        own = [it for it in all_ if it in needed]
    return tensors.cast(over(result, own, [*kept]), dtype)


def _refuse_if_large(sides: list[int]) -> None:
    if min(sides) > MAX_PRODUCT_SIDE:
        raise UnsupportedError(
            f"numba-fused leaves a matrix product of {' × '.join(f'{n:,}' for n in sides)} "
            f"(matmul) to BLAS, which is already best at it: use another backend"
        )


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def labels_of(term: str, ndim: int) -> list[Any]:
        before, dots, after = term.partition("...")
        return [*before, *range(-(ndim - len(before) - len(after)) * bool(dots), 0), *after]

    terms = inputs.split(",")
    labels = [labels_of(term, as_tensor(x).ndim) for term, x in zip(terms, operands, strict=True)]
    if not arrow:
        output = "..." + "".join(it for it in sorted(string.ascii_letters) if inputs.count(it) == 1)
    batch = max(sum(isinstance(it, int) for it in own) for own in labels)
    return contract(operands, labels, labels_of(output, len(output.replace("...", "")) + batch))


def matmul(a: Any, b: Any) -> Tensor:
    left, right = (
        "j" if as_tensor(x).ndim == 1 else full for x, full in [(a, "...ij"), (b, "...jk")]
    )
    return einsum(f"{left},{right}->...{'i' * (left != 'j')}{'k' * (right != 'j')}", a, b)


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
