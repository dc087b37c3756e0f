"""The user's files, for hosts that share no file system with the client.

They are laid out there under one folder, each at its absolute path here, so relative paths hold.
"""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from gradmark.plan.planning import PlannedCell
from gradmark.user_files.paths import files_in, located, real


@dataclass(frozen=True)
class FileBundle:
    """Every path in it is absolute, and the client's."""

    folder: Path  # the working folder
    files: Mapping[str, bytes] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # each with its target
    named: Set[str] = frozenset()  # the files and folders that the user has named
    import_paths: Sequence[Path] = ()
    mentioned: Sequence[Path] = ()  # by a problem's source, and not sent

    def lacks(self, path: Path) -> bool:
        """Whether it lacks that file, or any in that folder that is not hidden."""
        wanted = (it for it in files_in(path) if it == path or not it.name.startswith("."))
        return not all(map(self._has, wanted))

    def _has(self, file: Path) -> bool:
        if str(file) in self.files:
            return True
        return any(map(file.is_relative_to, self.links)) and str(real(file)) in self.files

    def named_paths(self, cells: Iterable[PlannedCell]) -> dict[str, str]:
        """The cells' texts that name a packed file by more than a relative path, with its path."""
        texts = {v for cell in cells for v in (cell.problem.source, *cell.identity.params.values())}
        rooted = (text for text in texts if isinstance(text, str) and text.startswith(("/", "~")))
        found = {text: str(located(self.folder, text)) for text in rooted}
        return {text: path for text, path in found.items() if path in self.named}

    def unpack(self, root: Path) -> None:
        for name, target in self.links.items():
            link = mirrored(root, name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(mirrored(root, target))
        for name, contents in self.files.items():
            path = real(mirrored(root, name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def mirrored(root: Path, absolute: str | Path) -> Path:
    return root / Path(os.path.normpath(absolute)).relative_to("/")
