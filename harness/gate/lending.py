"""What another tree than the working one gets of the files that git does not track.

It gets only those that the user has named, and as copies. Through a link, an old commit could
overwrite them. Any other may have been built from the head's sources, and would hide a change.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gradmark.errors import LoadError, UsageError
from gradmark.plan import missing_files, named_files
from gradmark.plan.named_files import exists, files_in, is_code, located, real, within
from gradmark.problems.description import Description
from gradmark.processes import git


class MissingFileError(UsageError):
    """A side lacks a file of the working tree. It is no finding about that side's code."""


class Loan:
    def __init__(
        self, root: Path, working_root: Path, scripts: list[Path], aside: Path, is_ours: bool
    ) -> None:
        """`scripts` are the working tree's problem files. `aside` takes the copies from elsewhere.

        Unless `root` `is_ours`, it is a folder of the user's, and nothing is put into it.
        """
        self._root, self._working_root = root, working_root
        self._scripts, self._aside, self.is_ours = scripts, aside, is_ours
        self._here = Path.cwd().resolve()
        homes = [script.parent for script in scripts]
        self._folders = [*dict.fromkeys([self._here, *homes, working_root])]
        self.lent: list[str] = []
        self.renamed: dict[str, str] = {}  # parameters' values, as this side must be given them

    @cached_property
    def _tracked(self) -> set[Path]:
        return set(git.tracked_files(self._working_root))

    def lend_configured(self) -> None:
        for path in named_files.configured_paths(self._here):
            self._lend(path)

    def lend_named(self, texts: Iterable[str]) -> None:
        """`texts` are parameters' values, as the working tree spells them."""
        for text in dict.fromkeys(filter(str.isprintable, texts)):
            for path in named_files.paths_named([text], self._folders):
                self._lend(path)
            self._redirect(text)

    def _lend(self, path: Path) -> None:
        place = within(self._working_root, path)
        if not (self.is_ours and place):
            return
        with _copying(path):
            if path.is_dir():
                files = [file for file in files_in(path) if self._is_data_of(path, file)]
                copied = [self._copy(place / file.relative_to(path), False) for file in files]
                make_folder(self._root / place, self._root)
            else:
                copied = [self._copy(place, True)]
        if any(copied):
            self._note(path)

    def _is_data_of(self, folder: Path, file: Path) -> bool:
        """Its code would be the head's, and so may what a link leads to elsewhere in the tree."""
        source = real(file)
        is_beside = source.is_relative_to(self._working_root) and source not in self._tracked
        return not is_code(file) and (source.is_relative_to(real(folder)) or not is_beside)

    def _copy(self, place: Path, even_if_tracked: bool) -> bool:
        """What the commit has stays, and so do its links."""
        target = real(self._root / place)
        if os.path.lexists(target) or not target.is_relative_to(self._root):
            return False
        source = real(self._working_root / target.relative_to(self._root))
        if source in self._tracked:
            own = self._own(source)  # a link to a tracked file must not lend the head's version
            if own.is_file():
                source = own
            elif not even_if_tracked:
                return False
        if not (source.is_file() and make_folder(target.parent, self._root)):
            return False
        shutil.copy2(source, target)
        return True

    def _redirect(self, text: str) -> None:
        """An absolute path, or one that climbs out of the tree, would not lead to the copy."""
        path = located(self._here, text)
        own = self._own_version(path)
        if own is None or own == located(self._own(self._here), text):
            return
        if exists(path) and not (exists(own) or self.is_ours):
            own = self._copy_aside(path)
        self.renamed[text] = f"{own}/" if text.endswith("/") else str(own)

    def _own_version(self, path: Path) -> Path | None:
        if place := within(self._working_root, path):
            return self._root / place
        if exists(path) and path.is_file() and not is_code(path):
            return self._copy_aside(path)
        # A folder outside the tree may be of any size, and a program must stay where it is.
        return path if exists(path) else None

    def _copy_aside(self, path: Path) -> Path:
        copy = self._aside / path.relative_to("/")
        with _copying(path):
            for file in files_in(path):
                if not (target := self._aside / file.relative_to("/")).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file, target)
        self._note(path)
        return copy

    def _note(self, path: Path) -> None:
        place = within(self._working_root, path)
        name = os.path.relpath(self._working_root / place, self._here) if place else str(path)
        if name not in self.lent:
            self.lent.append(name)

    def _own(self, path: Path) -> Path:
        inside = path.is_relative_to(self._working_root)
        return self._root / path.relative_to(self._working_root) if inside else path

    def _as_in_working_tree(self, text: str) -> str:
        root = rf"{re.escape(str(self._root))}(?![^/'\"\s])"
        return re.sub(root, lambda _: str(self._working_root), text)

    def with_common_paths(self, problem: Description) -> Description:
        """A default that is made from `__file__` must not tell the sides' cells apart."""

        def common(value: Any) -> Any:
            if not isinstance(value, str) or (text := self._as_in_working_tree(value)) == value:
                return value
            self.renamed[text] = value
            return text

        parameters = {
            name: replace(each, default=common(each.default))
            for name, each in problem.parameters.items()
        }
        sizes = {
            size: {name: common(value) for name, value in values.items()}
            for size, values in problem.sizes.items()
        }
        return replace(problem, parameters=parameters, sizes=sizes)

    def require_problem_files(self, side: str) -> None:
        """A problem file that git ignores is in no commit, and yet is not new."""
        for script in self._scripts:
            if self.is_ours and self._lacks(script) and git.is_ignored(script):
                raise self._stop(side, script, "Git ignores it")

    def require_files_of(self, side: str, error: str, import_roots: Iterable[str]) -> None:
        """Stops if `error` is about a file that the working tree has and this side lacks."""
        roots = [Path(self._as_in_working_tree(it)) for it in import_roots]
        roots += [it for it in map(Path, sys.path) if not it.is_relative_to(sys.prefix)]
        roots += self._folders
        suspects = missing_files.in_error(self._as_in_working_tree(error), self._folders, roots)
        if path := next(filter(self._lacks, suspects), None):
            raise self._stop(side, path, f"It said: {error}")

    def require_files_in_source(self, side: str, symptom: str) -> None:
        """For a symptom that names no file, such as that of an empty `glob` or of a fallback."""
        if paths := self.mentioned_and_lacking():
            raise self._stop(side, paths[0], f"Its source names that path, and {symptom}")

    def mentioned_and_lacking(self) -> list[Path]:
        paths = missing_files.in_source(map(self._own, self._scripts), self._folders)
        return [path for path in paths if self._lacks(path) or self._lacks_data_in(path)]

    def _lacks(self, path: Path) -> bool:
        """A tracked file that a commit lacks is only newer than the commit."""
        if not (place := within(self._working_root, path)) or exists(self._root / place):
            return False
        source = real(path)
        return not any(file.is_relative_to(source) for file in self._tracked)

    def _lacks_data_in(self, folder: Path) -> bool:
        if not (folder.is_dir() and within(self._working_root, folder)):
            return False
        data = (it for it in files_in(folder) if not (it.name.startswith(".") or is_code(it)))
        return any(real(file) not in self._tracked and self._lacks(file) for file in data)

    def remedy(self, path: Path) -> str:
        if not self.is_ours:
            return f"Build it in {self._root}, or copy it there."
        package = path.parent if path.name == "__init__.py" else path
        has_code = package.is_dir() and any(file.suffix == ".py" for file in package.iterdir())
        entry = package / "**" / "*" if has_code else path
        return (
            f"If every commit may use today's version, name it by a parameter, or "
            f"{missing_files.how_to_name(entry, self._here)}. If it is built from tracked files, "
            f"a copy would hide their changes: build it in the problem's file, or build a base "
            f"yourself and give its folder to `bench gate --base`."
        )

    def _stop(self, side: str, path: Path, evidence: str) -> MissingFileError:
        return MissingFileError(
            f"{side} lacks {os.path.relpath(path, self._here)}, which only the working tree has. "
            f"{self.remedy(path)} {evidence}"
        )

    @contextmanager
    def explaining_refusals(self, side: str) -> Iterator[None]:
        """A worker refuses the whole request if `read_data` finds no file."""
        try:
            yield
        except (MissingFileError, LoadError):
            raise
        except UsageError as error:
            self.require_files_of(side, str(error), ())
            raise


def make_folder(path: Path, root: Path) -> bool:
    """False if the commit has a file in the way, or a link out of `root`."""
    folder = real(path)
    if not folder.is_relative_to(root):
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return False
    return True


def confine_links(root: Path, working_root: Path) -> None:
    """A commit's link into the working tree gets the copy's own file, and any other outward goes.

    What a link led to can then be lent like an ignored file.
    """
    links = [
        path
        for folder, folders, files in os.walk(root)
        for name in (*folders, *files)
        if (path := Path(folder, name)).is_symlink()
    ]
    for link in links:
        from_checkout = working_root / link.parent.relative_to(root)
        target = Path(os.path.normpath(from_checkout / link.readlink()))
        link.unlink()
        if place := within(working_root, target):
            link.symlink_to(os.path.relpath(root / place, link.parent))


@contextmanager
def _copying(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot copy {path} for the other side ({error}): if the disk is full, set TMPDIR to "
            f"another, or name less"
        ) from None
