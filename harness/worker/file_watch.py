"""Sees which files are wanted while a problem is loaded and its inputs are made.

A problem that falls back on something else for want of a file, or a gate's base that reaches the
head's files by an absolute path, would be measured on other work than its own without any error.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, Literal

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.worker.withheld_files import UnsentFiles, WorkingTree

Use = Literal["seek", "read", "write"]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, each with how many of its first arguments are paths.
_CHANGES = {
    "os.remove": 1,
    "os.rename": 2,
    "os.truncate": 1,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}
_LISTINGS = ("os.listdir", "os.scandir")
# These raise no audit event.
_QUESTIONS = {os.path: ("exists", "isfile", "isdir"), Path: ("exists", "is_file", "is_dir")}
_VERSION_MODULES = ("_version", "version", "__version__")  # a fallback for one changes no work


class FileWatch:
    def __init__(self, withheld: WorkingTree | UnsentFiles) -> None:
        self._withheld = withheld
        self._sought: set[Path] = set()
        self._written: set[Path] = set()
        self._modules: dict[str, list[str]] = {}  # each with the folders that were searched
        self._refusal: UsageError | None = None
        self._is_installed = self._is_watching = False

    def _install(self) -> None:
        """It is for good, and has a cost, so a worker that is timed must not watch."""
        self._is_installed = True
        sys.addaudithook(self._audit)
        for owner, names in _QUESTIONS.items():
            for name in names:
                setattr(owner, name, self._noting(getattr(owner, name)))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A file that the user's code has made for itself by the end was not missed."""
        if not self._is_installed:
            self._install()
        self._is_watching = True
        try:
            yield
        finally:
            self._is_watching = False
            if self._refusal:  # whatever the user's code has made of it
                raise self._refusal
        for path in sorted({*self._sought, *self._absent_modules()} - self._written):
            if self._withheld.withholds(path) and not path.exists():
                raise FileNotFoundError(Diagnostic("looked-for-file", path=str(path)))

    def note_import(self, name: str, folders: Sequence[str]) -> None:
        if self._is_watching:
            self._modules[name] = list(folders)

    def _absent_modules(self) -> Iterator[Path]:
        for name, folders in self._modules.items():
            stem = name.rpartition(".")[2]
            if name in sys.modules or stem in _VERSION_MODULES:
                continue
            files = [f"{stem}/__init__.py", *(stem + suffix for suffix in all_suffixes())]
            yield from (Path(folder, file) for folder in folders for file in files)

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
            self._judge(Path(os.path.abspath(os.fsdecode(given))), use)  # noqa: PTH100 - it follows no link
        except (OSError, ValueError):  # it is no path, as the call itself will say
            pass
        finally:
            self._is_watching = True
        if self._refusal and use == "write":  # a read does no harm, and is refused at the end
            raise self._refusal

    def _judge(self, spelled: Path, use: Use) -> None:
        real = Path(os.path.realpath(spelled))
        if use == "write":
            self._written.add(real)
        else:
            self._sought.add(real)
        if use == "seek":
            return
        for path in dict.fromkeys([real, spelled]):  # a link may lead into a tree, or out of it
            self._refusal = self._refusal or self._withheld.refusal(path, use == "write")
