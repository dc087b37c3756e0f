"""One side's source tree in a gate, as the driver tells it to a worker."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

TREE = "GRADMARK_TREE"


@dataclass(frozen=True)
class Tree:
    side: str
    root: str
    other_root: str
    import_roots: list[str]
    packages: list[str]  # the project's own, which must come from `root`

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(**json.loads(text))

    def owner(self, file: str) -> str | None:
        """The root that holds a file. One may lie in the other; installed libraries have none."""
        path = Path(file).resolve()
        roots = [root for root in (self.root, self.other_root) if path.is_relative_to(root)]
        root = max(roots, key=len, default=None)
        installed = root and {"site-packages", "dist-packages"} & set(path.relative_to(root).parts)
        return None if installed else root

    def is_foreign(self, file: str) -> bool:
        return self.owner(file) not in (None, self.root)

    def counterpart(self, foreign: str) -> Path:
        return self.root / Path(foreign).resolve().relative_to(self.other_root)
