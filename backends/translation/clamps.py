"""Recognises how JAX moves an index into range, which is costly for an eager framework to copy.

`x[i]` arrives as a gather at `minimum(maximum(where(i < 0, i + n, i), 0), n - 1)`, with a `where`
that tests whether the index was moved. For an index in range, `xp.take(x, i)` is the same.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from gradmark.backends.translation import tables
from gradmark.backends.translation.writer import Writer
from gradmark.compiler.arrays.calls import Call
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import strict_index

MAX_DEPTH = 12  # of the operations that are followed back
_REARRANGING = ("view", "reshape")


def bare(x: Tensor) -> Tensor:
    while x.op in _REARRANGING:
        [x] = x.args
    return x


def _under_views(x: Tensor, change: Callable[[Tensor], Tensor | None]) -> Tensor | None:
    if x.op not in _REARRANGING:
        return change(x)
    inner = _under_views(x.args[0], change)
    return None if inner is None else replace(x, args=(inner,), dtype=inner.dtype)


def trusted(writer: Writer, x: Tensor, index: Tensor, length: int) -> Tensor:
    """An index of the gather or the scatter x, as the user gave it if the writer allows that."""
    if not writer.trusts_indices or tables.table_of(writer, writer.form(index)):
        return index
    given = _as_given(writer, index, length)
    if given is None:
        return index
    writer.trusted.setdefault(x, []).append(index)
    return given


def _as_given(writer: Writer, index: Tensor, length: int) -> Tensor | None:
    """The index before JAX moved it, or None if that is not how it was made."""

    def is_with(x: Tensor, op: str, number: int) -> bool:
        return x.op == op and tables.number_in(writer.form(x.args[1])) == number

    def unclamped(x: Tensor) -> Tensor | None:
        if not (is_with(x, "minimum", length - 1) and is_with(x.args[0], "maximum", 0)):
            return None
        start = x.args[0].args[0]
        given = _under_views(start, unwrapped)
        return strict_index(start, length) if given is None else given

    def unwrapped(x: Tensor) -> Tensor | None:
        if x.op == "to_int" and x.args[0].kind == "int" and x.dtype.itemsize >= 4:
            return _under_views(x.args[0], unwrapped)
        if x.op != "where":
            return None
        is_negative, shifted, given = x.args
        if not (is_with(is_negative, "less", 0) and is_with(shifted, "add", length)):
            return None
        forms = {writer.form(each) for each in (is_negative.args[0], shifted.args[0], given)}
        return given if len(forms) == 1 else None

    return _under_views(index, unclamped)


def is_known_to_hold(writer: Writer, test: Tensor, x: Tensor) -> bool:
    """Whether the gather or the scatter x would raise an error unless the test holds."""
    test = bare(test)
    if x not in writer.trusted:
        return False
    if test.op == "logical_and":
        return all(is_known_to_hold(writer, each, x) for each in test.args)
    return any(_is_not_moved(test, bare(index)) for index in writer.trusted[x])


def _is_not_moved(test: Tensor, index: Tensor) -> bool:
    """Whether it is JAX's test that this index was in range."""
    return test.op == "equal" and test.args[0] is index and test.args[1] is index.args[0].args[0]


def bounds(writer: Writer, index: Tensor, depth: int = MAX_DEPTH) -> tuple[float, float]:
    """No entry is below the first or above the second."""
    table = tables.table_of(writer, writer.form(index))
    if table is not None:
        return int(table.rows.min()), int(table.rows.max())
    index = bare(index)
    called = index.detail[0] if index.op == "call" else None
    if isinstance(called, Call) and called.function in ("argmax", "argmin"):
        return 0, index.args[0].size // index.size - 1
    if index.op == "strict_index":
        return 0, math.inf
    if depth == 0 or index.op not in ("add", "minimum", "maximum"):
        return -math.inf, math.inf
    (least, most), (other_least, other_most) = (bounds(writer, it, depth - 1) for it in index.args)
    if index.op == "add":
        return least + other_least, most + other_most
    extreme = min if index.op == "minimum" else max
    return extreme(least, other_least), extreme(most, other_most)
