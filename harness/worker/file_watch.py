"""In a gate's base, sees what loading a problem and making its inputs want of the working tree.

A base that falls back on something else for want of an ignored file, or that reaches the head's
files by an absolute path, would be measured on other work than its own without any error.
"""

import filecmp
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, Literal

from gradmark.errors import UsageError
from gradmark.problems.loading import PROJECT_MARKERS
from gradmark.source_tree import SourceTree

Use = Literal["seek", "read", "write"]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, each with how many of its first arguments are paths.
_CHANGES = {"os.remove": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}
_LISTINGS = ("os.listdir", "os.scandir")
# These raise no audit event.
_QUESTIONS = {os.path: ("exists", "isfile", "isdir"), Path: ("exists", "is_file", "is_dir")}
_TOOLS_OWN = {".git", ".gradmark", ".cache", "__pycache__", *PROJECT_MARKERS}
_VERSION_MODULES = ("_version", "version", "__version__")  # a fallback for one changes no work


class FileWatch:
    """It stays installed, and has a cost, so it is not for a worker that is timed."""

    def __init__(self, tree: SourceTree, ignored: Sequence[str]) -> None:
        self._tree, self._root, self._working_root = tree, Path(tree.root), Path(tree.other_root)
        self._ignored = set(map(Path, ignored))
        self._sought: set[Path] = set()  # places in the tree
        self._written: set[Path] = set()
        self._modules: dict[str, list[str]] = {}  # each with the folders that were searched
        self._refusal: UsageError | None = None
        self._is_watching = False
        shared = (Path(it).resolve() for it in (sys.prefix, sys.base_prefix, tempfile.gettempdir()))
        self._shared = [it for it in shared if self._working_root in it.parents]
        sys.addaudithook(self._audit)
        for owner, names in _QUESTIONS.items():
            for name in names:
                setattr(owner, name, self._noting(getattr(owner, name)))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A file that the step has made for itself by its end was not missed."""
        self._is_watching = True
        try:
            yield
        finally:
            self._is_watching = False
            if self._refusal:  # whatever the user's code has made of it
                raise self._refusal
        for place in sorted({*self._sought, *self._absent_modules()} - self._written):
            if self._is_withheld(place):
                raise FileNotFoundError(f"it looked for '{self._root / place}', and found none")

    def note_import(self, name: str, folders: Sequence[str] | None) -> None:
        if self._is_watching:
            self._modules[name] = list(folders or self._tree.import_roots)

    def _absent_modules(self) -> Iterator[Path]:
        for name, folders in self._modules.items():
            stem = name.rpartition(".")[2]
            if name in sys.modules or stem in _VERSION_MODULES:
                continue
            files = [f"{stem}/__init__.py", *(stem + suffix for suffix in all_suffixes())]
            paths = (Path(folder, file) for folder in folders for file in files)
            yield from (it.relative_to(self._root) for it in paths if it.is_relative_to(self._root))

    def _is_withheld(self, place: Path) -> bool:
        if _belongs_to_a_tool(place) or self._ignored.isdisjoint([place, *place.parents]):
            return False
        return (self._working_root / place).exists() and not (self._root / place).exists()

    def _noting(self, question: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(question)
        def noted(*arguments: Any, **options: Any) -> bool:
            answer = question(*arguments, **options)
            if arguments and not answer:
                self._note(arguments[0], "seek")
            return answer

        return noted

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._note(arguments[0], "write" if arguments[2] & _WRITING else "read")
        elif event in _LISTINGS:
            self._note(arguments[0], "seek")
        elif event in _CHANGES:
            for path in arguments[: _CHANGES[event]]:
                self._note(path, "write")

    def _note(self, given: Any, use: Use) -> None:
        if not (self._is_watching and isinstance(given, str | bytes | os.PathLike)):
            return
        self._is_watching = False  # what follows uses files too
        try:
            self._judge(Path(os.path.realpath(os.fsdecode(given))), use)
        except UsageError:
            raise
        except (OSError, ValueError):  # it is no path, as the call itself will say
            pass
        finally:
            self._is_watching = True

    def _judge(self, path: Path, use: Use) -> None:
        if not (path.is_relative_to(self._root) or path.is_relative_to(self._working_root)):
            return
        owner = self._tree.owner(str(path))
        if owner == self._tree.root:
            places = self._written if use == "write" else self._sought
            places.add(path.relative_to(self._root))
        elif owner and use != "seek" and not any(map(path.is_relative_to, self._shared)):
            self._guard(path, is_writing=use == "write")

    def _guard(self, path: Path, is_writing: bool) -> None:
        """It may read the working tree's file only where its own is the same."""
        place = path.relative_to(self._working_root)
        if _belongs_to_a_tool(place):
            return
        own = self._root / place
        if not is_writing:
            is_data = path.is_file() and path.suffix != ".py"  # code is verified apart
            if not is_data or (own.is_file() and filecmp.cmp(own, path)):
                return
        remedy = "Pass the path as a parameter, or make it from __file__"
        if not (is_writing or own.exists()):
            remedy += ". If both sides may read it, name it in `files` under [tool.gradmark]"
        self._refusal = UsageError(
            f"{self._tree.side} tried to {'change' if is_writing else 'read'} {path}, which is the "
            f"working tree's file. {remedy}"
        )
        raise self._refusal


def _belongs_to_a_tool(place: Path) -> bool:
    return any(part in _TOOLS_OWN or part.endswith(".egg-info") for part in place.parts)
