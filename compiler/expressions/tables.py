"""How a table's writes lie: whether it needs zeros first, and whether threads can share it."""

import math

from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.passes.scheduling import Loop, Task


def is_covered(table: Node) -> bool:
    """Whether its writes reach every entry just once, so that it needs no zeros."""
    shapes, corners = {write.detail for write in table.args}, set()
    if len(shapes) != 1:
        return False
    [shape] = shapes
    for write in table.args:
        indices = write.args[1:]
        is_plain = all(
            it.number is not None or (it.op == "axis" and it.length == n)
            for it, n in zip(indices, shape, strict=True)
        )
        if not is_plain or len(write.free) != sum(it.op == "axis" for it in indices):
            return False
        corners.add(tuple(it.number for it in indices))
    lengths = {
        tuple(n for it, n in zip(corner, shape, strict=True) if it is not None)
        for corner in corners
    }
    patterns = {tuple(it is None for it in corner) for corner in corners}
    is_known = all(isinstance(n, int) for each in lengths for n in each)
    return (
        is_known
        and len(patterns) == 1
        and len(corners) == len(table.args) == math.prod(map(traced, lengths.pop()))
    )


def is_apart(task: Task, loop: Loop) -> bool:
    """Whether threads that share the loop write to different entries."""
    if task.source.op != "write":
        return loop.axis in task.storage.axes
    if is_covered(task.storage.node):
        return True
    writes = [each.source for each in loop.tasks if each.storage is task.storage]
    places = [
        {(it.detail, at) for at, index in enumerate(it.args[1:]) if index is loop.axis}
        for it in writes
    ]
    return bool(set.intersection(*places))
