"""Paths that come from a user's text, and so may be anything."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_CODE = re.compile(r"\.(py[cdo]?|pth|egg-info|so(\.\d+)*|dylib|dll|a|o|ptx|cubin)$")
_PROGRAM_STARTS = (b"\x7fELF", b"#!", b"\xcf\xfa\xed\xfe")
_NEVER_THE_PROBLEMS = (".git", ".gradmark", "__pycache__")


def located(folder: Path, text: str) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(text)))  # noqa: PTH111 - it keeps a bad ~name


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 - any text may be tried, however long


def real(path: Path) -> Path:
    """Unlike `resolve`, it takes a loop of links."""
    return Path(os.path.realpath(path))


def within(root: Path, path: Path) -> Path | None:
    """Its place under `root`, which is resolved, by whatever links it gets there."""
    for start in reversed([path, *path.parents]):
        if real(start).is_relative_to(root):
            return real(start).relative_to(root) / path.relative_to(start)
    return None


def files_in(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The file itself, or a folder's files. Links are followed, unless they lead back up."""
    if path.is_file():
        yield path
    elif path.is_dir() and not _is_an_environment(path):
        if any(each.is_relative_to(real(path)) for each in above):
            return
        for each in sorted(path.iterdir()):
            if each.name not in _NEVER_THE_PROBLEMS:
                yield from files_in(each, (*above, real(path), path))


def _is_an_environment(folder: Path) -> bool:
    return any(exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_code(path: Path) -> bool:
    if _CODE.search(path.name):
        return True
    if path.suffix or not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:  # on some disks, every file is marked as a program
        return file.read(4).startswith(_PROGRAM_STARTS)
