"""Which of the user's files a worker may have missed, by its error or by the problem's source."""

import ast
import contextlib
import glob
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from gradmark.plan.named_files import FILES_KEY, exists, located, paths_named, project_file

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


def in_error(reason: str, folders: Collection[Path], import_roots: Iterable[Path]) -> list[Path]:
    """The paths and modules that an error seems to be about, where they exist."""
    modules = _NO_MODULE.findall(reason)
    modules += [f"{package}.{name}" for name, package in _NO_NAME.findall(reason)]
    if modules:
        places = [root.joinpath(*name.split(".")) for root in import_roots for name in modules]
        files = [file for place in places for file in module_files(place)]
        return files or [place for place in places if place.is_dir()]
    if not _ABOUT_A_FILE.search(reason):
        return []
    return _nearest([*_QUOTED.findall(reason), *_WORD.findall(reason)], folders)


def in_source(scripts: Iterable[Path], folders: Collection[Path]) -> list[Path]:
    """The relative paths that stand in the problem's files, where they exist."""
    texts = [text for script in scripts for node in nodes_of(script) for text in _paths(node)]
    return _nearest([it for it in texts if it.isprintable() and it[:1] not in "/~"], folders)


def module_files(place: Path) -> list[Path]:
    """`place` is a module's path without a suffix."""
    files = [place / "__init__.py", *(Path(f"{place}{end}") for end in (".py", ".so"))]
    files += place.parent.glob(f"{glob.escape(place.name)}.*.so") if place.parent.is_dir() else []
    return [file for file in files if file.is_file()]


def nodes_of(script: Path) -> Iterator[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # loading it will say why
        yield from ast.walk(ast.parse(script.read_bytes()))


def how_to_name(entry: Path, folder: Path) -> str:
    """For a command that was run in `folder`."""
    file = project_file(folder) or folder / "pyproject.toml"
    text = json.dumps(os.path.relpath(entry, file.parent), ensure_ascii=False)
    where = os.path.relpath(file, folder)
    return f"put {FILES_KEY} = [{text}] under [tool.gradmark] in {where}"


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
