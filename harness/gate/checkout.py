"""A tree that stands in for the working one: a commit's copy, or a folder of the user's."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gradmark.errors import UsageError
from gradmark.processes import git
from gradmark.user_files.paths import real, within


@dataclass(frozen=True)
class Checkout:
    root: Path
    is_ours: bool  # a copy that gradmark made; nothing is put into a folder of the user's
    working_root: Path
    # These two are the working tree's
    here: Path  # the current folder
    problem_files: list[Path]

    @property
    def folders(self) -> list[Path]:
        """Those of the working tree from which a relative path may start."""
        homes = [file.parent for file in self.problem_files]
        return list(dict.fromkeys([self.here, *homes, self.working_root]))

    @cached_property
    def tracked(self) -> set[Path]:
        """The working tree's files that git tracks."""
        return set(git.tracked_files(self.working_root))

    def own(self, path: Path) -> Path:
        """Its version of a path of the working tree. What lies outside that tree is shared."""
        if path.is_relative_to(self.working_root):
            return self.root / path.relative_to(self.working_root)
        return path

    def as_in_working_tree(self, text: str) -> str:
        """With every path under its root replaced by the working tree's."""
        root = rf"{re.escape(str(self.root))}(?![^/'\"\s])"
        return re.sub(root, lambda _: str(self.working_root), text)


def copy_commit(repository: Path, commit: str, target: Path) -> None:
    """With no link that leads out of it, and with a folder to stand for the current one."""
    git.export(repository, commit, target)
    _confine_links(target, repository)
    here = Path.cwd().resolve().relative_to(repository)
    if not make_folder(target / here, target):
        raise UsageError(f"{here} is no folder in {commit[:8]}: run this from {repository}")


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


def _confine_links(root: Path, working_root: Path) -> None:
    """A commit's link into the working tree gets the copy's own file, and any other outward goes.

    What a link led to can then be lent like an ignored file.
    """
    paths = [
        Path(folder, name) for folder, folders, files in os.walk(root) for name in folders + files
    ]
    for link in filter(Path.is_symlink, paths):
        in_working_tree = working_root / link.parent.relative_to(root)
        target = Path(os.path.normpath(in_working_tree / link.readlink()))
        link.unlink()
        if relative := within(working_root, target):
            link.symlink_to(os.path.relpath(root / relative, link.parent))
