"""The user's files, for hosts that share no file system with the client.

Only what is tracked, imported or named is sent, since a neighbour may be private. The files are
laid out there under one folder, each at its absolute path here, so relative paths hold.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gradmark.cluster.project import Project
from gradmark.diagnostics.units import bytes_text
from gradmark.errors import UsageError
from gradmark.plan import missing_files, named_files
from gradmark.plan.named_files import files_in, located, real
from gradmark.plan.planning import PlannedCell
from gradmark.reports.text.changes import listed
from gradmark.results.record.cell import Cell
from gradmark.results.record.store import is_record

MAX_UNNAMED_BYTES = 256 << 20
MAX_NAMED_BYTES = 2 << 30
MIN_BYTES_PER_FILE = 16 << 10  # what each counts for, so that a folder of tiny ones has a limit too


@dataclass
class FileBundle:
    folder: str  # the working folder
    files: dict[str, bytes] = field(default_factory=dict)  # by absolute path
    links: dict[str, str] = field(default_factory=dict)  # each to its target, by absolute paths
    named: set[str] = field(default_factory=set)  # files and folders
    import_paths: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    mentioned: list[Path] = field(default_factory=list)  # by a problem's source, and not sent
    search_folders: list[Path] = field(default_factory=list)
    search_roots: list[Path] = field(default_factory=list)

    @classmethod
    def pack(cls, folder: Path, cells: Sequence[PlannedCell], imported: Iterable[str] = ()) -> Self:
        """`imported` are the files that loading the problems has imported."""
        return cls.of(
            folder, [Project(folder, cells, named_files.configured_paths(folder))], imported
        )

    @classmethod
    def of(cls, folder: Path, projects: Sequence[Project], imported: Iterable[str]) -> Self:
        """The files that are named; then, within a budget, those that are imported or tracked."""
        bundle = cls(str(folder))
        loaded = [located(folder, file) for file in imported]
        by_parameters = [path for each in projects for path in each.named_by_parameters()]
        named = [path for each in projects for path in (*each.scripts, *each.configured)]
        roots = [root for each in projects for root in each.roots]
        try:
            bundle._add_named([*named, *by_parameters])
            code = [file for each in projects for file in each.imported(loaded)]
            tracked = [file for each in projects for file in each.tracked()]
            bundle._add_links(filter(Path.is_symlink, tracked), roots)
            plain = [file for file in tracked if not file.is_symlink()]
            plain.sort(key=lambda file: file.suffix != ".py")
            bundle._add_unnamed(
                [*code, *(it for it in plain if it.is_file() and not is_record(it))]
            )
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
        for root in roots:  # so that it is known for the project's root there too
            bundle.files.setdefault(str(root / "setup.cfg"), b"")
        for project in projects:
            bundle.import_paths += map(str, project.callers_folders)
            bundle.search_folders += project.folders
            bundle.search_roots += project.import_roots
            mentioned = missing_files.in_source(project.scripts, project.folders)
            bundle.mentioned += filter(bundle._lacks, mentioned)
        bundle._warn_of([path for path in by_parameters if path.is_dir()])
        return bundle

    def _add_named(self, paths: Sequence[Path]) -> None:
        files = {file for path in paths for file in files_in(path)}
        if (size := sum(file.stat().st_size for file in files)) > MAX_NAMED_BYTES:
            raise UsageError(
                f"the problem's files come to {bytes_text(size)}, too much to send to the workers: "
                f"use a sample of the data"
            )
        self.files |= {str(file): file.read_bytes() for file in files}
        self.named |= {str(path) for path in paths if path.exists()}

    def _add_links(self, links: Iterable[Path], roots: Sequence[Path]) -> None:
        """A tracked link is sent as a link, since what it leads to may not be tracked."""
        for link in links:
            for root in roots:
                if link.is_relative_to(root) and real(link).is_relative_to(real(root)):
                    self.links[str(link)] = str(root / real(link).relative_to(real(root)))

    def _add_unnamed(self, paths: Sequence[Path]) -> None:
        bytes_left, left_behind = MAX_UNNAMED_BYTES, []
        for path in dict.fromkeys(paths):
            if str(path) not in self.files and os.access(path, os.R_OK):
                if (size := max(MIN_BYTES_PER_FILE, path.stat().st_size)) > bytes_left:
                    left_behind.append(path)
                else:
                    self.files[str(path)], bytes_left = path.read_bytes(), bytes_left - size
        if left_behind:
            self.warnings.append(
                f"{len(left_behind):,} files, such as {left_behind[0]}, are too much to send to "
                f"the workers. If the problem reads one, {self._remedy(left_behind[0])}"
            )

    def _warn_of(self, named_folders: Sequence[Path]) -> None:
        if named_folders:
            self.warnings.append(
                f"a parameter names {self._listed(named_folders)}, so the workers get all its files"
            )
        if self.mentioned:
            self.warnings.append(
                f"the problem's source mentions {self._listed(self.mentioned)}, which the workers "
                f"do not get. If it is needed, {self._remedy(self.mentioned[0])}"
            )

    def _listed(self, paths: Sequence[Path]) -> str:
        return listed([*dict.fromkeys(os.path.relpath(path, self.folder) for path in paths)])

    def _remedy(self, path: Path) -> str:
        return f"name it by a parameter, or {missing_files.how_to_name(path, Path(self.folder))}"

    def _lacks(self, path: Path) -> bool:
        def is_sent(file: Path) -> bool:
            by_link = any(map(file.is_relative_to, self.links)) and str(real(file)) in self.files
            return by_link or str(file) in self.files

        wanted = (it for it in files_in(path) if it == path or not it.name.startswith("."))
        return not all(map(is_sent, wanted))

    def explained(self, error: str) -> str:
        """A worker's error, with the remedy if it seems to come from a file that was not sent."""
        suspects = missing_files.in_error(error, self.search_folders, self.search_roots)
        # A file beside the project is not ours to suggest, nor a whole folder there to search.
        near = (it for it in suspects if it.is_file() or self._is_in_the_project(it))
        if path := next(filter(self._lacks, near), None) or next(iter(self.mentioned), None):
            return f"{error}. The workers did not get {self._listed([path])}: {self._remedy(path)}"
        return error

    def _is_in_the_project(self, path: Path) -> bool:
        return any(map(path.is_relative_to, [*self.search_folders, *self.search_roots]))

    def explain(self, cell: Cell) -> None:
        if cell.status in ("error", "crashed") and cell.reason:
            cell.reason = self.explained(cell.reason)

    def named_paths(self, cells: Iterable[PlannedCell]) -> dict[str, str]:
        """The cells' texts that name a packed file by more than a relative path, with its path."""
        texts = {v for cell in cells for v in (cell.problem.source, *cell.identity.params.values())}
        rooted = (text for text in texts if isinstance(text, str) and text.startswith(("/", "~")))
        found = {text: str(located(Path(self.folder), text)) for text in rooted}
        return {text: path for text, path in found.items() if path in self.named}

    def unpack(self, root: Path) -> None:
        for name, target in self.links.items():
            (link := mirrored(root, name)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(mirrored(root, target))
        for name, contents in self.files.items():
            (path := real(mirrored(root, name))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def mirrored(root: Path, absolute: str | Path) -> Path:
    return root / Path(os.path.normpath(absolute)).relative_to("/")
