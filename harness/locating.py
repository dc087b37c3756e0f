"""Finding the user's own line in a stack."""

import linecache
import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path

Frame = tuple[str, int]

_PRINTED_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_HARNESS = Path(__file__).resolve().parent
_OURS = [_HARNESS, *(_HARNESS.parent / folder for folder in ("backends", "problems"))]
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/")


def printed_frames(text: str) -> list[Frame]:
    return [(file, int(line)) for file, line in _PRINTED_FRAME.findall(text)]


def at_users_line(innermost_first: Iterable[Frame]) -> str:
    """Such as " (at loss.py:12: y = f(x))", or nothing if no frame is the user's."""
    for file, line in innermost_first:
        if _is_users(file):
            path = Path(file)
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            while (code := linecache.getline(file, line).strip()).startswith("@"):
                line += 1  # a function's first line is its decorator's
            return f" (at {shown}:{line}{': ' if code else ''}{code})"
    return ""


def _is_users(file: str) -> bool:
    path = Path(file).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    if installed or _STANDARD_LIBRARY.search(file) or not Path(file).is_absolute():
        return False
    ours = _OURS if _HARNESS.name == "harness" else _OURS[:1]  # a checkout, or an installation
    return not any(map(path.is_relative_to, [*ours, Path(sysconfig.get_path("stdlib"))]))
