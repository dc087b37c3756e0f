"""Stops a gate whose side lacks a file of the working tree. Its verdict would be about that."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import LoadError, UsageError
from gradmark.gate.checkout import Checkout
from gradmark.processes import git
from gradmark.source_tree import SourceTree
from gradmark.user_files import missing
from gradmark.user_files.paths import exists, files_in, is_code, real, within
from gradmark.user_files.respelling import respelled


class MissingFileError(UsageError):
    """A side lacks a file of the working tree. It is no finding about that side's code."""


class FileGuard:
    def __init__(self, checkout: Checkout, tree: SourceTree) -> None:
        self._checkout, self._tree = checkout, tree

    def require_problem_files(self) -> None:
        """A problem file that git ignores is in no commit, and yet is not new."""
        for file in self._checkout.problem_files:
            if self._checkout.is_ours and self._lacks(file) and git.is_ignored(file):
                raise self._stop(file, Diagnostic("ignored-by-git"))

    def require_files_of(self, cause: Diagnostic) -> None:
        """Stops if a failure is about a file that the working tree has and this side lacks."""
        checkout = self._checkout
        roots = [Path(checkout.as_in_working_tree(root)) for root in self._tree.import_roots]
        roots += [root for root in map(Path, sys.path) if not root.is_relative_to(sys.prefix)]
        roots += checkout.folders
        in_working_tree = respelled(cause, checkout.as_in_working_tree)
        for path in missing.in_error(in_working_tree, checkout.folders, roots):
            if self._lacks(path):
                raise self._stop(path, Diagnostic("failed-for-the-file", cause=cause))

    def require_files_in_source(self, symptom: Diagnostic) -> None:
        """For a symptom that names no file, such as that of an empty `glob` or of a fallback."""
        if paths := self._mentioned_and_lacking():
            raise self._stop(paths[0], symptom)

    def warning(self) -> Diagnostic | None:
        """It may have fallen back on something else, without a sign."""
        paths = self._mentioned_and_lacking()
        if not paths:
            return None
        return Diagnostic(
            "side-ran-without-files",
            side=self._tree.side,
            paths=missing.some_of(paths, self._checkout.here),
            remedy=self._remedy(paths[0]),
        )

    @contextmanager
    def explaining_refusals(self) -> Iterator[None]:
        """A worker refuses the whole request if `read_data` finds no file."""
        try:
            yield
        except (MissingFileError, LoadError):
            raise
        except UsageError as error:
            self.require_files_of(diagnostic_of(error))
            raise

    def _mentioned_and_lacking(self) -> list[Path]:
        own_files = map(self._checkout.own, self._checkout.problem_files)
        paths = missing.in_source(own_files, self._checkout.folders)
        return [path for path in paths if self._lacks(path) or self._lacks_data_in(path)]

    def _lacks(self, path: Path) -> bool:
        """A tracked file that a commit lacks is only newer than the commit."""
        relative = within(self._checkout.working_root, path)
        if not relative or exists(self._checkout.root / relative):
            return False
        source = real(path)
        return not any(file.is_relative_to(source) for file in self._checkout.tracked)

    def _lacks_data_in(self, folder: Path) -> bool:
        if not (folder.is_dir() and within(self._checkout.working_root, folder)):
            return False
        data = (it for it in files_in(folder) if not (it.name.startswith(".") or is_code(it)))
        return any(real(file) not in self._checkout.tracked and self._lacks(file) for file in data)

    def _remedy(self, path: Path) -> Diagnostic:
        if not self._checkout.is_ours:
            return Diagnostic("build-it-there", folder=str(self._checkout.root))
        package = path.parent if path.name == "__init__.py" else path
        has_code = package.is_dir() and any(file.suffix == ".py" for file in package.iterdir())
        entry = package / "**" / "*" if has_code else path
        return Diagnostic("name-or-build-it", how=missing.how_to_name(entry, self._checkout.here))

    def _stop(self, path: Path, evidence: Diagnostic) -> MissingFileError:
        return MissingFileError(
            Diagnostic(
                "side-lacks-file",
                side=self._tree.side,
                path=os.path.relpath(path, self._checkout.here),
                remedy=self._remedy(path),
                evidence=evidence,
            )
        )
