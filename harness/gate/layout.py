"""Where a tree's code is imported from, and which packages are the project's own."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradmark.problems.loading import PROJECT_MARKERS, import_roots
from gradmark.source_tree import SourceTree

# tests/jax/ is no copy of JAX.
_NOT_SOURCE = re.compile(
    r"(test|example|bench|benchmark|doc|demo|script|tutorial|stub|typing)(s|ing)?([-_].*)?"
    r"|(third|vendor|\.).*|build|node_modules|site-packages"
)
_PROJECT_FILES = set(PROJECT_MARKERS) - {".git"}


def problem_file(problem: str, here: Path) -> Path | None:
    """Of `FILE.py` or `FILE.py:NAME`. A built-in problem has none."""
    stem, suffix, rest = problem.rpartition(".py")
    if suffix and (rest == "" or rest.startswith(":")):
        return (here / (stem + suffix)).resolve()
    return None


def problem_files(problems: Sequence[str], here: Path) -> list[Path]:
    files = (problem_file(name, here) for name in problems)
    return [file for file in files if file]


def roots_within(working_root: Path, problems: Sequence[str], here: Path) -> list[Path]:
    """The folders of the working tree from which its problems import."""
    folders = [file.parent for file in problem_files(problems, here)]
    roots = [root for folder in (*folders, here) for root in import_roots(folder)]
    roots += [working_root / "src", working_root]
    return [root for root in dict.fromkeys(roots) if root.is_relative_to(working_root)]


def source_tree(side: str, root: Path, other_root: Path, roots: Sequence[Path]) -> SourceTree:
    """It imports from `roots`, and then from every project that lies deeper in it."""
    nested = list(_nested_projects(root))
    paths = [*roots, *(path for project in nested for path in (project / "src", project))]
    distinct = list(dict.fromkeys(map(str, paths)))
    return SourceTree(side, str(root), str(other_root), distinct, _packages([root, *nested]))


def _nested_projects(root: Path) -> Iterator[Path]:
    """Every folder below it that has a project file, as in a monorepo."""
    for folder, children, files in os.walk(root):
        if folder != str(root) and _PROJECT_FILES.intersection(files):
            yield Path(folder)
        if "pyvenv.cfg" in files or "conda-meta" in children:
            children.clear()
        children[:] = sorted(name for name in children if not _NOT_SOURCE.fullmatch(name))


def _packages(projects: Sequence[Path]) -> list[str]:
    """Those beside a project file, or one folder down from it, such as under src/."""
    names = set()
    for project in projects:
        for init in [*project.glob("*/__init__.py"), *project.glob("*/*/__init__.py")]:
            package, home = init.parent, init.parent.parent
            is_top_level = not (home / "__init__.py").exists() and not home.is_symlink()
            if is_top_level and (home == project or not _NOT_SOURCE.fullmatch(home.name)):
                names.add(package.name)
    return sorted(names - sys.stdlib_module_names)
