"""Enzyme's inliner nests an operation's stacks, and XLA's profile can read only a flat one."""

from collections.abc import Iterator
from typing import Any

from jax.interpreters.mlir import ir


def flatten(module: Any) -> None:
    def visit(operation: Any) -> Any:
        frames = list(_frames(operation.location))
        if len(frames) > 1:
            stack = ir.Location.callsite(frames[0], frames[1:])
            operation.location = ir.Location.name(operation.name, stack)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def _frames(location: Any) -> Iterator[Any]:
    """Innermost first. A frame is a function's name around a place in a file."""
    if isinstance(location, ir.CallSiteLoc):
        yield from _frames(location.callee)
        yield from _frames(location.caller)
    elif isinstance(location, ir.FusedLoc) and location.locations:
        yield from _frames(location.locations[0])
    elif isinstance(location, ir.NameLoc):
        if isinstance(location.child_loc, ir.FileLineColLoc):
            yield location
        else:
            yield from _frames(location.child_loc)
