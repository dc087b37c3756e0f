"""`einsum` and the other products of tensors, as sums or as calls of BLAS."""

import math
import string
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from gradmark.compiler.arrays import calls, leniency, routines, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree, value_of
from gradmark.compiler.arrays.tensors import as_tensor, placed

# A matrix product is fused with the work around it, unless BLAS would be quicker.
MAX_PRODUCT_SIDE = 64  # one that is longer in all three ways goes to BLAS at any size
MIN_BLAS_SIDE = 8
MIN_BLAS_COLUMNS = 16  # for many rows, which run in vectors
MAX_FUSED_FACTOR = 1024  # numbers in the smallest of its three matrices
MAX_BLAS_RESULT = 2**24  # numbers; all pairs of narrow rows are not held whole beyond that

Labels = Sequence[Any]  # one for each axis of an operand
Lengths = Mapping[Any, Any]  # by label
# The positions of the operands to contract, in turn. Each result goes to the end of their list.
Order = Sequence[tuple[int, ...]]
Orders = dict[tuple[str, int], Order]  # by the equation, and how often a trace has met it before
_kept_orders = ContextVar[tuple[Orders, Counter[str]]]("kept_orders")


class _Term(NamedTuple):
    array: Tensor
    labels: Labels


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


@contextmanager
def keeping_orders(orders: Orders) -> Iterator[None]:
    """Each contraction keeps the order that it first got, so that one kernel serves all lengths."""
    token = _kept_orders.set((orders, Counter()))
    try:
        yield
    finally:
        _kept_orders.reset(token)


def contract(operands: Sequence[Any], labels: Sequence[Labels], kept: Labels) -> Tensor:
    """As `einsum`, with any objects for labels."""
    arrays, lengths = [*map(as_tensor, operands)], dict[Any, int]()
    for x, own in zip(arrays, labels, strict=True):
        pairs = zip(own, x.shape, strict=True)
        lengths |= {it: n for it, n in pairs if agree(lengths.get(it, 1), 1)}
    dtype = tensors.common_dtype(*arrays)
    terms = [_Term(tensors.cast(x, dtype), own) for x, own in zip(arrays, labels, strict=True)]
    for positions in _order(labels, kept, lengths):
        chosen = [terms[at] for at in sorted(positions)]
        terms = [term for at, term in enumerate(terms) if at not in positions]
        needed = {*kept, *(it for term in terms for it in term.labels)}
        if len(chosen) == 1:
            terms.append(_reduced(chosen[0], needed, lengths))
        else:
            terms.append(_product(*chosen, needed=needed, lengths=lengths))
    [result] = terms
    return tensors.cast(_over(result, kept, lengths), dtype)


def _order(labels: Sequence[Labels], kept: Labels, lengths: Lengths) -> Order:
    if len(labels) <= 2:
        return [tuple(range(len(labels)))]
    import opt_einsum  # a worker may have nothing but NumPy

    symbols = {label: opt_einsum.get_symbol(at) for at, label in enumerate(lengths)}
    *terms, result = ("".join(symbols[it] for it in own) for own in [*labels, kept])
    equation = f"{','.join(terms)}->{result}"
    orders, met = _kept_orders.get(({}, Counter()))
    key = equation, met[equation]
    met[equation] += 1
    if key not in orders:
        shapes = [tuple(value_of(lengths[it]) for it in own) for own in labels]
        orders[key], _ = opt_einsum.contract_path(equation, *shapes, shapes=True)
    return orders[key]


def _as_matmul(a: _Term, b: _Term, *, needed: Container[Any], lengths: Lengths) -> _Term:
    """For a translation. Not every framework's `einsum` goes to BLAS, but its `matmul` does."""
    stack, rows, inner, columns = _Roles.of(a.labels, b.labels, needed)
    is_row_by_row = bool(stack) and not (rows or columns)
    if a.array.kind != "float" or is_row_by_row or math.prod(lengths[it] for it in inner) == 1:
        return _multiplied_out(a, b, needed, lengths)
    left = _as_matrices(a, [stack, rows, inner], lengths)
    right = _as_matrices(b, [stack, inner, columns], lengths)
    if not (stack or rows):
        left = left.reshape(left.shape[1:])
    if not (stack or columns):
        right = right.reshape(right.shape[:1])
    shape = (*left.shape[:-1], *right.shape[len(stack) + 1 :])
    product, own = calls.call("matmul", (shape, left.dtype), left, right), [*stack, *rows, *columns]
    return _Term(product.reshape([lengths[it] for it in own]), own)


@calls.kept_as(_as_matmul)
def _product(a: _Term, b: _Term, *, needed: Container[Any], lengths: Lengths) -> _Term:
    is_large = a.array.kind == "float" and is_left_to_blas(a.labels, b.labels, needed, lengths)
    if is_large or leniency.is_on():
        roles = _Roles.of(a.labels, b.labels, needed)
        left = _as_matrices(a, [roles.stack, roles.rows, roles.inner], lengths)
        right = _as_matrices(b, [roles.stack, roles.inner, roles.columns], lengths)
        own = [*roles.stack, *roles.rows, *roles.columns]
        return _Term(routines.matrix_product(left, right).reshape([lengths[it] for it in own]), own)
    return _multiplied_out(a, b, needed, lengths)


def _multiplied_out(a: _Term, b: _Term, needed: Container[Any], lengths: Lengths) -> _Term:
    all_ = [*dict.fromkeys([*a.labels, *b.labels])]
    return _summed(_Term(_over(a, all_, lengths) * _over(b, all_, lengths), all_), needed)


def _reduced(term: _Term, needed: Container[Any], lengths: Lengths) -> _Term:
    """With a diagonal for each repeated label, and summed over those that are not needed."""
    all_ = [*dict.fromkeys(term.labels)]
    return _summed(_Term(_over(term, all_, lengths), all_), needed)


def _over(term: _Term, all_: Labels, lengths: Lengths) -> Tensor:
    return placed(term.array, [lengths[it] for it in all_], [*map(all_.index, term.labels)])


def _summed(term: _Term, needed: Container[Any]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(
        tensors.reduce("sum", term.array, axes), [it for it in term.labels if it in needed]
    )


def _as_matrices(term: _Term, groups: Sequence[Labels], lengths: Lengths) -> Tensor:
    """The groups label the stack, the rows and the columns. Any other axis is summed."""
    kept = [it for group in groups for it in group]
    all_ = [*dict.fromkeys([*kept, *term.labels])]
    stack, rows, columns = ([lengths[it] for it in group] for group in groups)
    summed = _summed(_Term(_over(term, all_, lengths), all_), kept).array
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
