"""Which of the user's files a worker may have missed, by its error or by the problem's source."""

import ast
import contextlib
import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from gradmark.diagnostics import Diagnostic
from gradmark.results.record.cell import Cell
from gradmark.user_files.named import paths_named, project_file
from gradmark.user_files.paths import exists, located

MAX_LISTED = 8

_ABOUT_A_FILE = re.compile(
    r"FileNotFound|OSError|no such|not found|not exist|no file|not a (file|dir)|missing"
    r"|(cannot|can't|could not|unable to|failed to) (open|read|find|load)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""(?<=['"])[^'"]+(?=['"])""")
_WORD = re.compile(r"""[^\s'"():,]*[/.][^\s'"():,]*[\w*]""")
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from [\w ]*'([\w.]+)'")
_LIKE_A_PATH = re.compile(r".*/.*|.+\.\w+")
_TAKES_A_PATH = {"Path", "open", "join", "joinpath", "with_name", "listdir", "scandir", "walk"}


def failure_of(cell: Cell | None) -> Diagnostic | None:
    """Why it failed, if it did so in a way that a missing file could cause."""
    return cell.cause if cell and cell.status in ("error", "crashed") else None


def in_error(
    cause: Diagnostic, folders: Collection[Path], import_roots: Iterable[Path]
) -> list[Path]:
    """The paths and modules that a failure seems to be about, where they exist."""
    if missed := cause.find("looked-for-file", "unreadable-file"):
        return _nearest([missed.fields["path"]], folders)
    said = "\n".join(_foreign_words(cause))
    modules = _NO_MODULE.findall(said)
    modules += [f"{package}.{name}" for name, package in _NO_NAME.findall(said)]
    if modules:
        stems = [root.joinpath(*name.split(".")) for root in import_roots for name in modules]
        files = [file for stem in stems for file in module_files(stem)]
        return files or [stem for stem in stems if stem.is_dir()]
    if not _ABOUT_A_FILE.search(said):
        return []
    raised = cause.find("exception")
    exact = [raised.fields["filename"]] if raised and raised.fields["filename"] else []
    return _nearest([*exact, *_QUOTED.findall(said), *_WORD.findall(said)], folders)


def _foreign_words(cause: Diagnostic) -> Iterator[str]:
    """What an exception or a dying process has said, and the user's lines."""
    for part in cause.parts():
        if part.code == "exception" and isinstance(part.fields["message"], str):
            yield f"{part.fields['type']}: {part.fields['message']}"
        elif part.code == "exited" and part.fields["printed"]:
            yield part.fields["printed"]
        elif part.code == "quoted":
            yield part.fields["text"]
        if part.at:
            yield part.at.source


def in_source(scripts: Iterable[Path], folders: Collection[Path]) -> list[Path]:
    """The relative paths that stand in the problem's files, where they exist."""
    texts = [text for script in scripts for node in nodes_of(script) for text in _paths(node)]
    return _nearest([it for it in texts if it.isprintable() and it[:1] not in "/~"], folders)


def module_files(stem: Path) -> list[Path]:
    """`stem` is a module's path without a suffix."""
    files = [stem / "__init__.py", Path(f"{stem}.py"), Path(f"{stem}.so")]
    if stem.parent.is_dir():
        files += stem.parent.glob(f"{glob.escape(stem.name)}.*.so")
    return [file for file in files if file.is_file()]


def nodes_of(script: Path) -> Iterator[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # loading it will say why
        yield from ast.walk(ast.parse(script.read_bytes()))


def how_to_name(entry: Path, folder: Path) -> Diagnostic:
    """For a command that was run in `folder`."""
    file = project_file(folder) or folder / "pyproject.toml"
    as_toml = json.dumps(os.path.relpath(entry, file.parent), ensure_ascii=False)
    return Diagnostic("name-the-file", entry=as_toml, settings=os.path.relpath(file, folder))


def some_of(paths: Sequence[Path], folder: Path) -> Diagnostic:
    """The first few, as they are seen from `folder`, and the number of the others."""
    names = list(dict.fromkeys(os.path.relpath(path, folder) for path in paths))
    others = names[MAX_LISTED:]
    return Diagnostic("some-paths", paths=names[:MAX_LISTED], others=len(others) or None)


def _paths(node: ast.AST) -> Iterator[str]:
    """A bare word counts only where it is used as a path, since it may be any key or option."""
    if isinstance(node, ast.Constant):
        yield from filter(_LIKE_A_PATH.fullmatch, _texts([node]))
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        yield from _texts([node.left, node.right])
    elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in _TAKES_A_PATH:
        yield from _texts(node.args)


def _texts(nodes: Iterable[ast.AST]) -> list[str]:
    return [it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str)]


def _nearest(texts: Iterable[str], folders: Collection[Path]) -> list[Path]:
    """A pattern, or a file that is yet to be written, stands for its folder."""
    found = []
    for text in texts:
        for folder in folders:
            path = located(folder, text)
            if not exists(path):
                path = Path(*takewhile(lambda part: "*" not in part, path.parent.parts))
            found.append(str(path))
    return paths_named(found, folders)
