"""Finding the user's own line in a stack."""

import ast
import itertools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

from gradmark.backends.translation.origins import original_frame
from gradmark.diagnostics import Line
from gradmark.problems import catalogue, notebook_cells

Frame = tuple[str, int]

MAX_LINE_LENGTH = 200
_PRINTED_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_HARNESS = Path(__file__).resolve().parent
BESIDE_THE_HARNESS = "acceleration backends compiler diagnostics problems reports results".split()
_IS_A_CHECKOUT = _HARNESS.name == "harness"  # an installation has the other folders inside it
_OTHER_FOLDERS = [_HARNESS.parent / name for name in BESIDE_THE_HARNESS] if _IS_A_CHECKOUT else []
_OURS = tuple(f"{folder}/" for folder in [_HARNESS, *_OTHER_FOLDERS])
_BUILT_IN_FOLDER = Path(catalogue.__file__).parent
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/")


def printed_frames(text: str) -> list[Frame]:
    return [(file, int(line)) for file, line in _PRINTED_FRAME.findall(text)]


def users_line(innermost_first: Iterable[Frame]) -> Line | None:
    frames = map(original_frame, innermost_first)
    return line_of(next((frame for frame in frames if is_users(frame[0])), None))


def line_of(frame: Frame | None) -> Line | None:
    if frame is None:
        return None
    frame = first_line(frame)
    return Line(short_place(frame), linecache.getline(*frame).strip()[:MAX_LINE_LENGTH])


def first_line(frame: Frame) -> Frame:
    """Python gives a function's as that of its decorator."""
    file, line = frame
    while linecache.getline(file, line).strip().startswith("@"):
        line += 1
    return file, line


def call_at(frame: FrameType, tree: ast.AST) -> ast.Call | None:
    """The one that the frame is making, in the tree of its file."""
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    _, line, _, column = next(positions)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return next((it for it in calls if (it.end_lineno, it.end_col_offset) == (line, column)), None)


def short_place(frame: Frame) -> str:
    if cell := notebook_cells.name_of(frame[0]):
        return f"{cell}:{frame[1]}"
    path = Path(frame[0])
    roots = [_BUILT_IN_FOLDER, Path.cwd()] if _is_built_in(frame[0]) else [Path.cwd()]
    root = next(filter(path.is_relative_to, roots), None)
    return f"{path.relative_to(root) if root else path}:{frame[1]}"


def frame_of(place: str, folder: Path) -> tuple[Path, int]:
    """What `short_place` has shortened, in a worker that ran in `folder`."""
    file, _, line = place.rpartition(":")
    if cell := notebook_cells.path_of(file):
        return Path(cell), int(line)
    paths = folder / file, _BUILT_IN_FOLDER / file
    return next(filter(Path.is_file, paths), paths[0]), int(line)


def problems_frame(innermost_first: Iterable[Frame]) -> Frame | None:
    """The first that is the user's, or a built-in problem's."""
    frames = map(original_frame, innermost_first)
    return next((f for f in frames if is_users(f[0]) or _is_built_in(f[0])), None)


def loaded_files() -> list[str]:
    """Of the modules in this process, compiled ones included."""
    files = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
    return [file for file in files if isinstance(file, str)]


def loaded_user_files() -> list[str]:
    return [os.path.normpath(file) for file in loaded_files() if is_users(file)]


def is_called_by_a_library(innermost_first: Iterable[Frame]) -> bool:
    """Whether the first frame that is not gradmark's own is an installed package's."""
    files = (file for file, _ in innermost_first if _is_built_in(file) or not _is_ours(file))
    caller = next(files, "")
    return not (is_users(caller) or _is_built_in(caller))


@cache
def _is_ours(file: str) -> bool:
    return file.startswith(_OURS) or os.path.realpath(file).startswith(_OURS)


@cache
def _is_built_in(file: str) -> bool:
    return Path(file).parent in [_BUILT_IN_FOLDER / name for name in catalogue.PACKAGES]


@cache
def is_users(file: str) -> bool:
    if file.startswith("<ipython-input-"):  # a cell in IPython's terminal
        return True
    # Most files are settled by their names, and resolving thousands of paths takes a while.
    if "/site-packages/" in file or _STANDARD_LIBRARY.search(file) or _is_ours(file):
        return False
    path = Path(file).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_generated = any(part.lower().endswith("_cache_dir") for part in path.parts)  # by a compiler
    if is_installed or is_generated or path.is_relative_to(sysconfig.get_path("stdlib")):
        return False
    return Path(file).is_absolute()
