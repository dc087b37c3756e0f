"""Matrix products, and the contractions that come down to them."""

import math
import string
from collections.abc import Sequence
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi import loops, rules, shapes
from gradmark.backends.casadi.array import Symbolic, asarray
from gradmark.backends.casadi.closures import OPTIONS
from gradmark.backends.casadi.reductions import total
from gradmark.problems.definition import Function
from gradmark.problems.types import Array

MIN_BLAS_PRODUCTS = 20_000  # multiplications; fewer are left to CasADi's own triple loop
MAX_SLICES, MIN_SLICE = 8, 20_000  # an operand is cut into at most so many, of so many entries
Labelled = tuple[Array, str]  # an array, and a letter for each of its axes


def _product(x: MX, y: MX) -> MX:
    if x.numel() * y.size2() < MIN_BLAS_PRODUCTS or not casadi.has_blas("classic"):
        return casadi.mtimes(x, y)
    # A product's derivative, and any copy of it, forgets its BLAS. A function's does not.
    a, b = MX.sym("a", *x.shape), MX.sym("b", *y.shape)
    seed = MX.sym("seed", x.size1(), y.size2())
    reverse = [seed], [_by_blas(seed, b.T), _by_blas(a.T, seed)]
    outputs = [casadi.mtimes(a, b, "classic")]
    return rules.with_rules("product", [a, b], outputs, {"adj1": reverse})(x, y)


def _by_blas(x: MX, y: MX) -> MX:
    a, b = MX.sym("a", *x.shape), MX.sym("b", *y.shape)
    options = OPTIONS | {"never_inline": True}
    return casadi.Function("blas", [a, b], [casadi.mtimes(a, b, "classic")], options)(x, y)


def matmul(x1: Any, x2: Any) -> Array:
    a, b = asarray(x1), asarray(x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if b.ndim <= 2:
        # CasADi reads each as its transpose, so the factors change places.
        rows, columns = math.prod(a.shape[:-1]), math.prod(b.shape[1:])
        right = casadi.reshape(a.column, len(b), rows)
        entries = _product(casadi.reshape(b.column, columns, len(b)), right)
        return Symbolic(entries, (*a.shape[:-1], *b.shape[1:]), np.result_type(a.dtype, b.dtype))
    if a.ndim == 1:
        return shapes.squeeze(matmul(shapes.expand_dims(a, 0), b), -2)
    return over_matrices(matmul, a, b)


def over_matrices(f: Function, *arrays: Symbolic) -> Any:
    """`f` of matrices, for each of those that the last two axes hold."""
    batch = np.broadcast_shapes(*(each.shape[:-2] for each in arrays))
    axes, given = list[int | None](), []
    for each in arrays:
        matrix = each.shape[-2:]
        if math.prod(each.shape[:-2]) == 1:
            axes.append(None)
            given.append(shapes.reshape(each, matrix))
        else:
            axes.append(0)
            given.append(shapes.reshape(shapes.broadcast_to(each, batch + matrix), (-1, *matrix)))
    if 0 in axes:
        results = loops.vmap(f, axes)(*given)
        return shapes.reshape(results, batch + results.shape[1:])
    result = f(*given)
    return shapes.reshape(result, batch + result.shape)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = asarray(a), asarray(b)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left = string.ascii_lowercase[: a.ndim]
    right = list(string.ascii_uppercase[: b.ndim])
    for ours, theirs in zip(*map(np.atleast_1d, axes), strict=True):
        right[theirs] = left[ours]
    kept = [each for each in (*left, *right) if (each in left) != (each in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


def dot(a: Any, b: Any) -> Array:
    a, b = asarray(a), asarray(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


def kron(a: Any, b: Any) -> Array:
    a, b = asarray(a), asarray(b)
    left: Array = shapes.picked(a, np.kron(shapes.positions(a), np.ones(b.shape, int)))
    return left * shapes.picked(b, np.kron(np.ones(a.shape, int), shapes.positions(b)))


def einsum(subscripts: str, *operands: Any, optimize: Any = True) -> Array:
    """Two operands at a time, in the order that NumPy finds."""
    arrays = [asarray(each) for each in operands]
    terms, wanted = _spelled_out(subscripts, arrays)
    outlines = [shapes.outline(each.shape) for each in arrays]
    _, *path = np.einsum_path(f"{','.join(terms)}->{wanted}", *outlines, optimize="greedy")[0]
    waiting = [_simplified(*pair) for pair in zip(arrays, terms, strict=True)]
    for chosen in path:
        result, *others = [waiting[at] for at in chosen]
        waiting = [each for at, each in enumerate(waiting) if at not in chosen]
        while others:
            other = others.pop(0)
            needed = wanted + "".join(letters for _, letters in waiting + others)
            result = _contracted(result, other, needed)
        waiting.append(result)
    array, letters = _summed(waiting[0], wanted)
    lengths = dict(zip(letters, array.shape, strict=True))
    ordered = shapes.transpose(array, [letters.index(each) for each in wanted if each in letters])
    return shapes.reshape(ordered, [lengths.get(each, 1) for each in wanted])


def _spelled_out(subscripts: str, arrays: Sequence[Symbolic]) -> tuple[list[str], str]:
    """The operands' letters and the result's, with unused ones in place of an ellipsis."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = [each for each in given if each.isalpha() and given.count(each) == 1]
        wanted = "..." + "".join(sorted(once))
    spare = "".join(each for each in string.ascii_letters if each not in subscripts)
    terms, most = [], 0
    for term, array in zip(given.split(","), arrays, strict=True):
        count = array.ndim - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:count][::-1]))
        most = max(most, count)
    return terms, wanted.replace("...", spare[:most][::-1])


def _simplified(array: Symbolic, letters: str) -> Labelled:
    """Without a repeated letter, and without the axes of length one, which would be broadcast."""
    distinct = "".join(dict.fromkeys(letters))
    if distinct != letters:
        array = shapes.picked(array, np.einsum(f"{letters}->{distinct}", shapes.positions(array)))
    pairs = zip(distinct, array.shape, strict=True)
    return shapes.squeeze(array), "".join(letter for letter, length in pairs if length != 1)


def _summed(operand: Labelled, needed: str) -> Labelled:
    array, letters = operand
    axes = tuple(at for at, each in enumerate(letters) if each not in needed)
    kept = "".join(each for each in letters if each in needed)
    return (total(array, axes), kept) if axes else operand


def _contracted(one: Labelled, other: Labelled, needed: str) -> Labelled:
    (a, left), (b, right) = _summed(one, needed + other[1]), _summed(other, needed + one[1])
    lengths = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [each for each in left if each in right and each in needed]
    inner = [each for each in left if each in right and each not in needed]
    rows = [each for each in left if each not in right]
    columns = [each for each in right if each not in left]
    if inner and a.size >= b.size and [*left] != batch + rows + inner and _has_large_slices(a):
        return _slice_by_slice((a, left), (b, right), needed)
    if inner and b.size > a.size and [*right] != batch + inner + columns and _has_large_slices(b):
        return _slice_by_slice((b, right), (a, left), needed)

    def grouped(array: Array, letters: str, *groups: list[str]) -> Array:
        moved = shapes.transpose(array, [letters.index(each) for group in groups for each in group])
        return shapes.reshape(moved, [math.prod(map(lengths.__getitem__, each)) for each in groups])

    a, b = grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns)
    kept = "".join(batch + rows + columns)
    return shapes.reshape(matmul(a, b) if inner else a * b, [lengths[each] for each in kept]), kept


def _has_large_slices(array: Symbolic) -> bool:
    return array.ndim > 2 and len(array) <= MAX_SLICES and array.size >= len(array) * MIN_SLICE


def _slice_by_slice(large: Labelled, other: Labelled, needed: str) -> Labelled:
    """Along the large operand's first axis, which saves putting its entries in another order."""
    (a, left), (b, right) = large, other
    letter = left[0]
    partners = shapes.unstack(b, axis=right.index(letter)) if letter in right else [b] * len(a)
    parts = [
        _contracted((piece, left[1:]), (partner, right.replace(letter, "")), needed)
        for piece, partner in zip(shapes.unstack(a), partners, strict=True)
    ]
    arrays, kept = [array for array, _ in parts], parts[0][1]
    return (shapes.stack(arrays), letter + kept) if letter in needed else (sum(arrays), kept)


MEMBERS: dict[str, Function] = {
    "matmul": matmul,
    "tensordot": tensordot,
    "dot": dot,
    "outer": lambda a, b: tensordot(shapes.ravel(a), shapes.ravel(b), 0),
    "kron": kron,
    "einsum": einsum,
}
