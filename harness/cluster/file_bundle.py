"""The user's files, for hosts that share no file system with the client.

They are laid out there under one folder, each at its absolute path here, so relative paths hold.
"""

import ast
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gradmark.errors import UsageError
from gradmark.plan.parsing import is_file
from gradmark.plan.planning import PlannedCell
from gradmark.problems.catalogue import BUILT_IN
from gradmark.problems.loading import import_roots
from gradmark.problems.pickling import is_pickled
from gradmark.reports.text.units import bytes_text
from gradmark.results.record.store import is_record

MAX_UNNAMED_BYTES = 256 << 20
MAX_NAMED_BYTES = 2 << 30
MIN_BYTES_PER_FILE = 16 << 10  # what each counts for, so that a folder of tiny ones has a limit too
_NOT_THE_PROJECT = ("__pycache__", "node_modules", "site-packages")


@dataclass
class FileBundle:
    folder: str  # the working folder
    files: dict[str, bytes] = field(default_factory=dict)  # by absolute path
    import_paths: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)

    @classmethod
    def pack(
        cls,
        folder: Path,
        cells: Sequence[PlannedCell],
        trees: Sequence[Path] = (),
        imported: Iterable[str] = (),
    ) -> Self:
        """The files that are named; then, within a budget, the project's code and neighbours.

        Of a gate's `trees`, every file counts as a neighbour.
        """
        sources = {cell.problem.source for cell in cells} - set(BUILT_IN)
        scripts = [located(folder, each) for each in sources if not is_pickled(each)]
        homes = [script.parent for script in scripts]
        bundle = cls(str(folder))
        if any(map(is_pickled, sources)):  # it may refer to modules beside its script or notebook
            homes += [folder, Path(sys.argv[0]).absolute().parent] if _is_script() else [folder]
            bundle.import_paths = [*map(str, homes)]
        texts = {v for cell in cells for v in cell.identity.params.values() if isinstance(v, str)}
        named = [located(folder, text) for text in (*texts, *_literals(scripts))]
        named += [home / text for home in homes for text in (*texts, *_literals(scripts))]
        bundle._add_named([*scripts, *(path for path in named if is_file(str(path)))])
        roots = trees or [import_roots(home)[-1] for home in homes]
        homes += trees
        code = [path for root in set(roots) for path in _walk(root) if path.suffix == ".py"]
        code += [located(folder, file) for file in imported]
        others = [path for home in set(homes) for path in _walk(home) if not is_record(path)]
        bundle._add_unnamed([*code, *sorted(others, key=lambda path: path.stat().st_size)])
        for root in roots:  # so that it is known for the project's root there too
            bundle.files.setdefault(str(root / "setup.cfg"), b"")
        return bundle

    def _add_named(self, paths: Sequence[Path]) -> None:
        paths = list({Path(os.path.normpath(path)) for path in paths})
        if (size := sum(path.stat().st_size for path in paths)) > MAX_NAMED_BYTES:
            raise UsageError(
                f"the problem's files come to {bytes_text(size)}, too much to send to the workers: "
                f"use a sample of the data"
            )
        try:
            self.files |= {str(path): path.read_bytes() for path in paths}
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None

    def _add_unnamed(self, paths: Sequence[Path]) -> None:
        bytes_left = MAX_UNNAMED_BYTES
        for path in paths:
            if str(path) not in self.files:
                if (size := max(MIN_BYTES_PER_FILE, path.stat().st_size)) > bytes_left:
                    self.left_behind.append(str(path))
                else:
                    self.files[str(path)], bytes_left = path.read_bytes(), bytes_left - size

    def named_paths(self, cells: Iterable[PlannedCell]) -> dict[str, str]:
        """The cells' texts that name a packed file by more than a relative path, with its path."""
        texts = {v for cell in cells for v in (cell.problem.source, *cell.identity.params.values())}
        rooted = (text for text in texts if isinstance(text, str) and text.startswith(("/", "~")))
        found = {text: str(located(Path(self.folder), text)) for text in rooted}
        return {text: path for text, path in found.items() if path in self.files}

    def unpack(self, root: Path) -> None:
        for name, contents in self.files.items():
            (path := mirrored(root, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def located(folder: Path, text: str) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 - it keeps a bad ~name


def mirrored(root: Path, absolute: str | Path) -> Path:
    return root / Path(os.path.normpath(absolute)).relative_to("/")


def _is_script() -> bool:
    return sys.argv[0].endswith(".py") and "site-packages" not in sys.argv[0]


def _literals(scripts: Iterable[Path]) -> Iterator[str]:
    """The relative paths that a problem's file may name."""
    for script in scripts:
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(script.read_bytes())):
                text = node.value if isinstance(node, ast.Constant) else None
                if isinstance(text, str) and text.isprintable() and text[:1] not in "/~":
                    yield text


def _walk(folder: Path) -> Iterator[Path]:
    """Its readable files, less hidden ones and environments."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(".") or name in _NOT_THE_PROJECT)
            and not any(Path(parent, name, mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
        ]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file() and os.access(path, os.R_OK))
