"""The user's lines in an operation's stack, and the Python loops that they lie in."""

import ast
import linecache
from functools import cache, lru_cache
from typing import NamedTuple

from gradmark.compiler.arrays.reading import Stack
from gradmark.source_lines import Frame, problems_frame, short_place

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp)


class PythonLoop(NamedTuple):
    line: str
    has_state: bool  # a step needs the one before, and does not merely add to a total


def line_of(stack: Stack) -> str:
    """The innermost of the user's, or "" if there is none."""
    return next(iter(lines_of(stack)), "")


@lru_cache(maxsize=4096)
def lines_of(stack: Stack) -> list[str]:
    """The user's, the innermost first."""
    return [*map(short_place, _own_frames(stack))]


@lru_cache(maxsize=4096)
def loops_of(stack: Stack) -> list[PythonLoop]:
    """The innermost first."""
    loops = (loop for frame in _own_frames(stack) for loop in _loops_around(frame))
    return list(dict.fromkeys(loops))


def _own_frames(stack: Stack) -> list[Frame]:
    return [frame for file, line, _ in stack if (frame := problems_frame([(file, line)]))]


def _loops_around(frame: Frame) -> list[PythonLoop]:
    file, line = frame
    around = [it for it in _loops_in("".join(linecache.getlines(file))) if it[0] <= line <= it[1]]
    return [PythonLoop(short_place((file, first)), has_state) for first, _, has_state in around]


@cache
def _loops_in(source: str) -> list[tuple[int, int, bool]]:
    """The first line and the last of each, and whether it has a state. The latest comes first."""
    loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, _LOOPS)]
    return sorted(((it.lineno, it.end_lineno or 0, _has_state(it)) for it in loops), reverse=True)


def _has_state(loop: ast.AST) -> bool:
    """Whether its body reads a variable, and then changes it."""
    body = loop.body if isinstance(loop, ast.For | ast.While) else []
    statements = [it for outer in body for it in ast.walk(outer) if isinstance(it, ast.stmt)]
    assigned, from_before = set[str](), set[str]()
    for statement in sorted(statements, key=lambda it: it.lineno):
        changed, value = _change_by(statement)
        from_before |= _names_in(value) - assigned
        if changed & from_before:
            return True
        if isinstance(statement, ast.Assign):
            assigned |= changed
    return False


def _change_by(statement: ast.stmt) -> tuple[set[str], ast.expr | None]:
    """The variables that it changes, and what it computes for them. A total is not read."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(total), _, term)) if name == total:
            return {name}, term
        case ast.Assign(targets, value):
            return {name for target in targets for name in _stored_by(target)}, value
        case ast.AugAssign(target, _, value):
            return _stored_by(target), value
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [value])):
            return {name}, value
    return set(), None


def _stored_by(target: ast.expr) -> set[str]:
    return _names_in(target.value if isinstance(target, ast.Subscript) else target)


def _names_in(node: ast.expr | None) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name)} if node else set()
