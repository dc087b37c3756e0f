"""How a table's writes lie: whether it needs zeros first, and whether threads can share it."""

import math

from gradmark.compiler.arrays.sizes import traced
from gradmark.compiler.expressions.graph import WRITES, Node
from gradmark.compiler.passes.scheduling.schedule import AxisLoop, Task


def is_covered(table: Node) -> bool:
    """Whether its writes reach every entry just once, so that it needs no zeros."""
    if table.op != "table" or table.detail[1]:
        return table.op != "state"
    shapes, corners = {write.detail for write in table.args}, set()
    if len(shapes) != 1 or any(write.op == "each_step" for write in table.args):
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


def is_in_order(task: Task) -> bool:
    """Whether it may assign one entry twice, so that the last must win."""
    return task.source.op == "overwrite" and not is_covered(task.storage.node)


def is_apart(task: Task, loop: AxisLoop) -> bool:
    """Whether threads that share the loop write to different entries."""
    if task.source.op not in WRITES:
        return loop.axis in task.storage.axes
    if is_covered(task.storage.node):
        return True
    writes = [each.source for each in loop.tasks if each.storage is task.storage]
    places = [
        {(it.detail, at) for at, index in enumerate(it.args[1:]) if index is loop.axis}
        for it in writes
    ]
    return bool(set.intersection(*places))
