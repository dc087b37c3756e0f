"""The user's modules that a problem may import, also inside a function that has not yet run."""

import ast
import contextlib
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradmark.user_files.missing import module_files


def with_their_imports(files: Iterable[Path], roots: Sequence[Path]) -> list[Path]:
    """The files, and all that they import from `roots` or from beside themselves, at any depth."""
    found = list(dict.fromkeys(files))
    for file in found:
        if file.suffix == ".py":
            imported = _files_of(_imports(_parsed(file.read_bytes())), file.parent, roots)
            found += [each for each in dict.fromkeys(imported) if each not in found]
    return found


def imported_by_functions(source: str | bytes, roots: Sequence[Path]) -> list[Path]:
    """For a script or a cell, whose functions travel without the rest of it."""
    nodes = ast.walk(_parsed(textwrap.dedent(source) if isinstance(source, str) else source))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return [file for each in functions for file in _files_of(_imports(each), roots[0], roots)]


def _parsed(source: str | bytes) -> ast.AST:
    with contextlib.suppress(SyntaxError, ValueError):  # importing it will say why
        return ast.parse(source)
    return ast.parse("")


def _imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    """Each name, with the number of dots before it. A worker never runs a file as a script."""
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        yield from (each for child in node.orelse for each in _imports(child))
    else:
        yield from (each for child in ast.iter_child_nodes(node) for each in _imports(child))


def _starts(dots: int, folder: Path, roots: Sequence[Path]) -> list[Path]:
    """Where a file in `folder` looks for a name with so many dots before it."""
    if dots == 0:
        return [folder, *roots]
    upwards = [folder, *folder.parents]
    return [upwards[dots - 1]] if dots <= len(upwards) else []


def _files_of(
    imports: Iterable[tuple[int, str]], folder: Path, roots: Sequence[Path]
) -> Iterator[Path]:
    for dots, name in imports:
        parts = [part for part in name.split(".") if part.isidentifier()]
        for start in _starts(dots, folder, roots):
            for depth in range(1, len(parts) + 1):
                yield from module_files(start.joinpath(*parts[:depth]))
