"""The user's files that a gate's base, or a cluster's host, has not been given."""

import filecmp
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.problems.loading import PROJECT_MARKERS
from gradmark.source_tree import SourceTree

_TOOLS_OWN = {".git", ".gradmark", ".cache", "__pycache__", *PROJECT_MARKERS}


class WorkingTree:
    """The head's files, as a base sees them."""

    def __init__(self, tree: SourceTree, ignored: Sequence[str]) -> None:
        self._tree, self._root, self._working_root = tree, Path(tree.root), Path(tree.other_root)
        self._ignored = set(map(Path, ignored))
        shared = (Path(it).resolve() for it in (sys.prefix, sys.base_prefix, tempfile.gettempdir()))
        self._shared = [it for it in shared if self._working_root in it.parents]

    def withholds(self, path: Path) -> bool:
        if not path.is_relative_to(self._root):
            return False
        relative = path.relative_to(self._root)
        if _belongs_to_a_tool(relative) or self._ignored.isdisjoint([relative, *relative.parents]):
            return False
        return (self._working_root / relative).exists()

    def refusal(self, path: Path, is_writing: bool) -> UsageError | None:
        """The base may read the working tree's file only where its own is the same."""
        if self._tree.owner_as_spelled(path) != self._tree.other_root:
            return None
        relative = path.relative_to(self._working_root)
        if _belongs_to_a_tool(relative) or any(map(path.is_relative_to, self._shared)):
            return None
        side, own = self._tree.side, self._root / relative
        if is_writing:
            return UsageError(Diagnostic("changed-working-file", side=side, path=str(path)))
        if not path.is_file() or path.suffix == ".py":  # code is verified apart
            return None
        if not own.exists():
            return UsageError(Diagnostic("read-unnamed-file", side=side, path=str(path)))
        if own.is_file() and filecmp.cmp(own, path):
            return None
        return UsageError(Diagnostic("read-working-file", side=side, path=str(path)))


class UnsentFiles:
    """The files and folders that a problem's source mentions, where they would be on this host."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def withholds(self, path: Path) -> bool:
        inside = (path.relative_to(each) for each in self._paths if path.is_relative_to(each))
        return not all(map(_belongs_to_a_tool, inside))

    def refusal(self, path: Path, is_writing: bool) -> None:
        """Whatever is on a host may be used."""


def _belongs_to_a_tool(relative: Path) -> bool:
    return any(part in _TOOLS_OWN or part.endswith(".egg-info") for part in relative.parts)
