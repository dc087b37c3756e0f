"""Removes tables that are mere copies of other arrays, and lets BLAS do the transposing."""

from collections.abc import Sequence

from gradmark.compiler.expressions import graph, rewriting
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import entries_in, flat_index


def without_copies(roots: Sequence[Node]) -> list[Node]:
    def direct(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op == "load":
            return graph.load(_original(args[0]) or args[0], node.detail, args[1:])
        if node.op not in graph.ROUTINES:
            return None
        operands, detail = [_original(each) or each for each in args], [*node.detail]
        for at, operand in enumerate(operands if node.op == "matrix_product" else ()):
            if turned := _original(operand, is_turned=True):
                operands[at], detail[2 + at] = turned, not detail[2 + at]
        return graph.routine(node.op, operands, *detail)

    return [*map(_as_a_result, rewriting.rewritten(roots, direct))]


def _as_a_result(array: Node) -> Node:
    """Its original is then written straight into the caller's array."""
    original = _original(array)
    is_made_here = original is not None and original.op in ("table", *graph.ROUTINES)
    return original if original and is_made_here and original.shape == array.shape else array


def _original(array: Node, is_turned: bool = False) -> Node | None:
    """The array that it holds the numbers of: in order, or with its last two axes swapped.

    A state is never that, since it changes while the copy is still in use.
    """
    if array.op != "table" or len(array.args) != 1 or array.args[0].op not in graph.WRITES:
        return None
    write = array.args[0]
    (value, *indices), shape = write.args, [*write.detail]
    if value.op != "load" or value.kind != "float" or value.args[0].op in ("state", "history"):
        return None
    axes = [it for it, n in zip(indices, shape, strict=True) if it.op == "axis" and it.length == n]
    if len({*axes}) != len(shape) - shape.count(1):
        return None
    if is_turned:
        if (*write.detail,) != (*array.shape,) or len(shape) < 2:
            return None
        indices[-2:], shape[-2:] = indices[:-3:-1], shape[:-3:-1]
    source = flat_index(value.detail, value.args[1:])
    is_whole = entries_in(value.detail) is entries_in(tuple(shape))
    is_same = is_whole and source is flat_index(tuple(shape), indices)
    return value.args[0] if is_same else None
