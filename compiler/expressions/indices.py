"""Where in its array a load or a write lies."""

import math
from collections.abc import Sequence

from gradmark.compiler.arrays.sizes import Shape
from gradmark.compiler.expressions.graph import Node, constant, name_of


def flat_index(shape: Shape, indices: Sequence[Node]) -> Node:
    flat = constant(0)
    for length, index in zip(shape, indices, strict=True):
        flat = flat * constant(length) + index
    return flat


def axes_of(access: Node) -> list[Node]:
    """The free axes of a load or a write, in the order of its indices."""
    indices = access.args[1:]
    return [*dict.fromkeys(axis for it in indices for axis in sorted(it.free, key=name_of))]


def entries_in(shape: Shape) -> Node:
    return math.prod(map(constant, shape), start=constant(1))


def offset_from(axis: Node, index: Node) -> Node | None:
    """`index - axis`, if that does not depend on the axis."""
    if index is axis:
        return constant(0)
    if index.op == "add":
        for ours, other in (index.args, index.args[::-1]):
            if axis not in other.free and (offset := offset_from(axis, ours)):
                return offset + other
    if index.op == "subtract" and axis not in index.args[1].free:
        offset = offset_from(axis, index.args[0])
        return offset and offset - index.args[1]
    return None


def is_strided(access: Node, axis: Node | None) -> bool:
    """Of a load or a write: whether it depends on the axis, and is not contiguous along it."""
    if axis is None or not any(axis in index.free for index in access.args[1:]):
        return False
    return offset_from(axis, flat_index(access.detail, access.args[1:])) is None
