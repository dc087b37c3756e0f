"""Choosing the files for a cluster, and telling the user of those that stay behind.

Only what is tracked, imported or named is sent, since a neighbour may be private.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradmark.cluster.file_bundle import FileBundle
from gradmark.cluster.project import Project
from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.results.record.store import is_record
from gradmark.user_files import missing
from gradmark.user_files.paths import files_in, located, real

MAX_UNNAMED_BYTES = 256 << 20
MAX_NAMED_BYTES = 2 << 30
MIN_BYTES_PER_FILE = 16 << 10  # what each counts for, so that a folder of tiny ones has a limit too


@dataclass(frozen=True)
class Packed:
    """A bundle, with what only the client knows of it."""

    bundle: FileBundle
    projects: Sequence[Project]
    left_behind: Sequence[Path]  # for want of room

    def warnings(self) -> Iterator[Diagnostic]:
        if self.left_behind:
            first, count = self.left_behind[0], len(self.left_behind)
            how = self._how_to_name(first)
            yield Diagnostic("files-left-behind", count=count, first=str(first), how=how)
        by_parameters = [path for each in self.projects for path in each.named_by_parameters()]
        if folders := [path for path in by_parameters if path.is_dir()]:
            yield Diagnostic("folder-sent-whole", paths=self._some_of(folders))
        if mentioned := self.bundle.mentioned:
            how = self._how_to_name(mentioned[0])
            yield Diagnostic("mentioned-files-not-sent", paths=self._some_of(mentioned), how=how)

    def explained(self, cause: Diagnostic) -> Diagnostic:
        """A failure on a host, with the remedy if it may come from a file that was not sent."""
        folders = [folder for each in self.projects for folder in each.folders]
        roots = [root for each in self.projects for root in each.import_roots]
        # A whole folder beside the project is not ours to search.
        near = [
            path
            for path in missing.in_error(cause, folders, roots)
            if path.is_file() or any(map(path.is_relative_to, folders + roots))
        ]
        suspects = [*filter(self.bundle.lacks, near), *self.bundle.mentioned]
        if not suspects:
            return cause
        path, how = os.path.relpath(suspects[0], self.bundle.folder), self._how_to_name(suspects[0])
        return Diagnostic("file-not-sent", cause=cause, path=path, how=how)

    def _some_of(self, paths: Sequence[Path]) -> Diagnostic:
        return missing.some_of(paths, self.bundle.folder)

    def _how_to_name(self, path: Path) -> Diagnostic:
        return missing.how_to_name(path, self.bundle.folder)


def pack(folder: Path, projects: Sequence[Project], imported: Iterable[str]) -> Packed:
    """The files that are named; then, within a budget, those that are imported or tracked.

    `imported` are the files that loading the problems has imported.
    """
    loaded = [located(folder, file) for file in imported]
    named = [
        path
        for each in projects
        for path in (*each.scripts, *each.configured, *each.named_by_parameters())
    ]
    roots = [root for each in projects for root in each.roots]
    try:
        files = _read_named(named)
        tracked = [file for each in projects for file in each.tracked()]
        unnamed = [file for each in projects for file in each.imported(loaded)] + _plain(tracked)
        fitting, left_behind = _within_budget([it for it in unnamed if str(it) not in files])
        files |= {str(file): file.read_bytes() for file in fitting}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    for root in roots:  # so that it is known for the project's root there too
        files.setdefault(str(root / "setup.cfg"), b"")
    bundle = FileBundle(
        folder,
        files,
        links=_links(tracked, roots),
        named={str(path) for path in named if path.exists()},
        import_paths=[path for each in projects for path in each.callers_folders],
    )
    mentioned = [path for each in projects for path in each.mentioned() if bundle.lacks(path)]
    return Packed(replace(bundle, mentioned=mentioned), projects, left_behind)


def _read_named(paths: Sequence[Path]) -> dict[str, bytes]:
    files = {file for path in paths for file in files_in(path)}
    size = sum(file.stat().st_size for file in files)
    if size > MAX_NAMED_BYTES:
        raise UsageError(Diagnostic("too-much-to-send", size=size))
    return {str(file): file.read_bytes() for file in files}


def _plain(tracked: Sequence[Path]) -> list[Path]:
    """Without links and stored runs, and with the code of every project first."""
    files = [it for it in tracked if it.is_file() and not it.is_symlink() and not is_record(it)]
    return sorted(files, key=lambda file: file.suffix != ".py")


def _within_budget(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Those that fit, and the others."""
    fitting, left_behind = [], []
    bytes_left = MAX_UNNAMED_BYTES
    for file in dict.fromkeys(files):
        if not os.access(file, os.R_OK):
            continue
        size = max(MIN_BYTES_PER_FILE, file.stat().st_size)
        if size > bytes_left:
            left_behind.append(file)
        else:
            fitting.append(file)
            bytes_left -= size
    return fitting, left_behind


def _links(tracked: Sequence[Path], roots: Sequence[Path]) -> dict[str, str]:
    """A tracked link is sent as a link, since what it leads to may not be tracked."""
    return {
        str(link): str(root / real(link).relative_to(real(root)))
        for link in filter(Path.is_symlink, tracked)
        for root in roots
        if link.is_relative_to(root) and real(link).is_relative_to(real(root))
    }
