"""The working tree's files that every commit is given. The code under test must not be one."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from gradmark.processes import git
from gradmark.user_files.missing import nodes_of
from gradmark.user_files.paths import is_code


def benchmark_files(problem: Path, parameters: Collection[str], good: set[Path]) -> list[Path]:
    """The problem's file, and those that it names and the `good` commit's files do not include.

    They are modules beside it, which may name more, and data in and below its folder.
    """
    new = [file for file in git.working_files(problem.parent) if file not in good]
    modules = {
        file.stem: file
        for file in new
        if file.suffix == ".py" and file.parent == problem.parent and not _has_moved(file, good)
    }
    found, texts = [problem], [*parameters]
    for script in found:
        for node in nodes_of(script):
            found += [modules.pop(name) for name in _imported(node) if name in modules]
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(node.value)
    names = {part for text in texts for part in Path(text).parts}
    data = (file for file in new if names & set(file.relative_to(problem.parent).parts))
    found += [file for file in data if not is_code(file)]
    return [file for file in dict.fromkeys(found) if file.is_file()]


def _has_moved(module: Path, good: set[Path]) -> bool:
    """Whether the commit can import that name from a package, or from under src/."""
    spellings = (Path(module.name), Path(module.stem, "__init__.py"))
    roots = (root for folder in module.parents for root in (folder, folder / "src"))
    return any(root / file in good for root in roots for file in spellings)


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.ImportFrom):
        yield from (node.module or "").split(".")
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from (part for alias in node.names for part in alias.name.split("."))
