"""Which of a project's files are named, imported or tracked."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradmark.cluster.imported_files import imported_by_functions, with_their_imports
from gradmark.plan.planning import PlannedCell
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.loading import import_roots
from gradmark.problems.pickling import is_pickled
from gradmark.processes import git
from gradmark.source_tree import SourceTree
from gradmark.user_files import missing, named
from gradmark.user_files.paths import located, real, within


@dataclass(frozen=True)
class Project:
    """Where some cells run, and the files that they have there. A gate has one for each side."""

    folder: Path
    cells: Sequence[PlannedCell]
    configured: Sequence[Path]
    tree: SourceTree | None = None
    as_if_tracked: Sequence[Path] = ()  # for a tree that git does not know

    @property
    def scripts(self) -> list[Path]:
        sources = {cell.problem.source for cell in self.cells} - set(BUILT_IN)
        return [located(self.folder, each) for each in sorted(sources) if not is_pickled(each)]

    @property
    def callers_folders(self) -> list[Path]:
        """A problem from Python may refer to modules beside its script or notebook."""
        if not any(is_pickled(cell.problem.source) for cell in self.cells):
            return []
        return [self.folder, *(script.parent for script in _running_script())]

    @property
    def homes(self) -> list[Path]:
        return list(dict.fromkeys([each.parent for each in self.scripts] + self.callers_folders))

    @property
    def folders(self) -> list[Path]:
        """From which a relative path may start."""
        return list(dict.fromkeys([self.folder, *self.homes, *self.roots]))

    @property
    def roots(self) -> list[Path]:
        if self.tree:
            return [Path(self.tree.root)]
        return list(dict.fromkeys(import_roots(home)[-1] for home in self.homes))

    @property
    def import_roots(self) -> list[Path]:
        own = [Path(root) for root in self.tree.import_roots] if self.tree else []
        return [*self.homes, *own, *(root for home in self.homes for root in import_roots(home))]

    def named_by_parameters(self) -> list[Path]:
        """A folder outside the project is taken to be on a shared disk."""
        texts = {
            text
            for cell in self.cells
            for text in named.parameter_texts(cell.problem, cell.identity.params)
        }
        return [
            path
            for path in named.paths_named(sorted(texts), self.folders)
            if path.is_file() or any(within(real(root), path) for root in self.roots)
        ]

    def mentioned(self) -> list[Path]:
        """The paths that stand in the problems' source."""
        return missing.in_source(self.scripts, self.folders)

    def imported(self, loaded: Sequence[Path]) -> list[Path]:
        files = [*self.scripts, *loaded]
        if self.callers_folders:
            problems = {cell.problem.name: cell.problem for cell in self.cells}.values()
            sources: list[str | bytes] = [script.read_bytes() for script in _running_script()]
            sources += [it.code for each in problems for it in each.implementations if it.code]
            for source in sources:
                files += imported_by_functions(source, self.import_roots)
        return with_their_imports(filter(Path.is_file, files), self.import_roots)

    def tracked(self) -> list[Path]:
        """Code first, then what the problem mentions. Hidden files go only if it does."""
        mentioned = self.mentioned()
        found = [file for root in self.roots for file in git.tracked_files(root)]
        found += self.as_if_tracked
        files = {
            file
            for file in found
            for root in self.roots
            if file.is_relative_to(root) and not _is_hidden(file.relative_to(root))
        }
        for file in filter(Path.is_file, mentioned):
            if file in found or file in git.tracked_files(file.parent):
                files.add(file)

        def order(file: Path) -> tuple[bool, bool, bool, int]:
            is_near = any(map(file.is_relative_to, self.homes))
            return file.suffix != ".py", file not in mentioned, not is_near, file.lstat().st_size

        return sorted(filter(os.path.lexists, sorted(files)), key=order)


def _running_script() -> list[Path]:
    script = Path(sys.argv[0]).absolute()
    is_users = script.suffix == ".py" and "site-packages" not in script.parts
    return [script] if is_users and script.is_file() else []


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") for part in relative.parts)
