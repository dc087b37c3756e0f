"""In a gate, makes a worker import its own side's code, and proves that it did."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from gradmark.errors import UsageError
from gradmark.problems.catalogue import PACKAGES
from gradmark.source_tree import SourceTree
from gradmark.worker.file_watch import FileWatch
from gradmark.worker.withheld_files import WorkingTree


class OwnImports:
    """A finder that takes whatever the others find in the other side's tree from this one.

    Making one installs it.
    """

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._executed: set[str] = set()
        self._seen = set(sys.modules)
        self._files = None if tree.ignored is None else FileWatch(WorkingTree(tree, tree.ignored))
        sys.dont_write_bytecode = True
        # The standard library stays first, or a file called types.py would break everything.
        library = [at + 1 for at, path in enumerate(sys.path) if path.endswith("lib-dynload")]
        sys.path[:] = map(self._own, list(sys.path))
        first = max(library, default=0)
        sys.path[first:first] = tree.import_roots
        sys.meta_path.insert(0, self)

    def _own(self, path: str) -> str:
        is_python = Path(path).resolve().is_relative_to(Path(sys.base_prefix).resolve())
        foreign = self._tree.is_foreign(path) and not is_python
        return str(self._tree.counterpart(path)) if foreign else path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._files:
            self._files.note_import(name, path or self._tree.import_roots)
        if _is_harness(name):
            return None
        if path and not name.startswith("gradmark.") and not self._mentions_other(path):
            return None
        finders = (finder for finder in sys.meta_path if finder is not self)
        found = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if found is None or not found.has_location or not found.origin:
            return found
        if (own := self._own(found.origin)) == found.origin:
            return found
        if not Path(own).exists():
            raise ModuleNotFoundError(f"No module named {name!r} in this side's tree", name=name)
        return spec_from_file_location(name, own)

    def _mentions_other(self, paths: Sequence[str]) -> bool:
        return any("site-packages" not in path and self._tree.is_foreign(path) for path in paths)

    @contextmanager
    def verified(self, audit: bool) -> Iterator[None]:
        """Refuses, after a step that imports, if any code came from the wrong place."""
        if audit:  # the hook is for good, and has a cost, so it is not for a worker that is timed
            sys.addaudithook(self._audit)
        with self._files.watching() if audit and self._files else nullcontext():
            yield
        self._verify()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":  # sees files that are run without being imported
            self._executed.add(getattr(arguments[0], "co_filename", ""))

    def _verify(self) -> None:
        tree = self._tree
        files = {
            name: file
            for name, module in list(sys.modules.items())
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        }
        harness = {file for name, file in files.items() if _is_harness(name)}
        loaded = {file for name, file in files.items() if name not in self._seen} | self._executed
        for file in loaded - harness:
            if "site-packages" not in file and Path(file).is_absolute() and self._own(file) != file:
                raise UsageError(
                    f"{tree.side} ran {file}, which is the other side's code. "
                    f"Import it by name, or by a path made from __file__"
                )
        prefix = Path(sys.prefix).resolve()
        for file in _shared_libraries():
            if not Path(file).is_relative_to(prefix) and self._own(file) != file:
                raise UsageError(
                    f"{tree.side} loaded {file}, which is the other side's library. Build each "
                    f"side in a folder of its own, and load it by a path made from __file__"
                )
        for name in set(tree.packages) & files.keys():
            if not _is_harness(name) and tree.owner(files[name]) != tree.root:
                raise UsageError(
                    f"{tree.side} imported {name} from {files[name]}, outside its own tree. "
                    f"Uninstall that copy, and install the project with `pip install -e`"
                )


def _shared_libraries() -> set[str]:
    """Those that this process has loaded, however it found them. Only Linux tells."""
    maps = Path("/proc/self/maps")
    text = os.fsdecode(maps.read_bytes()) if maps.exists() else ""
    return {
        file
        for file in re.findall(r" (/.*\.so(?:\.\d+)*)$", text, re.M)
        if "site-packages" not in file
    }


def _is_harness(name: str) -> bool:
    """Both sides are measured by the same gradmark, even when its own problems are gated."""
    parts = name.split(".")
    is_problem = parts[1:2] == ["problems"] and not PACKAGES.isdisjoint(parts[2:3])
    return parts[0] == "gradmark" and not is_problem
