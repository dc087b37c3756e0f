"""One side's source tree in a gate, as the driver tells it to a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SourceTree:
    side: str  # for messages, such as "the base"
    root: str
    other_root: str
    import_roots: list[str]
    packages: list[str]  # the project's own, which must come from `root`
    # Parameters' values that are paths, each with the one that leads to this side's own file
    renamed: Mapping[str, str] = field(default_factory=dict)
    # If `other_root` is the working tree, the files and folders that git ignores in it
    ignored: Sequence[str] | None = None

    def owner(self, file: str) -> str | None:
        """The root that holds a file. One may lie in the other; installed libraries have none."""
        return self.owner_as_spelled(Path(file).resolve())

    def owner_as_spelled(self, path: Path) -> str | None:
        roots = [root for root in (self.root, self.other_root) if path.is_relative_to(root)]
        if not roots:
            return None
        innermost = max(roots, key=len)
        is_installed = {"site-packages", "dist-packages"} & set(path.relative_to(innermost).parts)
        return None if is_installed else innermost

    def is_foreign(self, file: str) -> bool:
        return self.owner(file) not in (None, self.root)

    def counterpart(self, foreign: str) -> Path:
        return self.root / Path(foreign).resolve().relative_to(self.other_root)
