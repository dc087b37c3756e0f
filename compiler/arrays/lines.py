"""The line of the user's code that a tensor is made for."""

import sys
import sysconfig
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType

Line = tuple[str, int]  # a file, and a number in it

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ROOT = Path(__file__).parents[2]
_TRACING = [
    _ROOT / folder for folder in ("acceleration", "backends", "compiler", "problems/inputs")
]
# A line beyond one of these only asked for the trace.
_ENTRANCES = {str(_ROOT / "compiler" / name) for name in ("compiling.py", "tracing.py")}
_given = ContextVar[tuple[Line | None] | None]("line", default=None)


class at:
    """Within it, tensors get this line, and the stack is not searched for one."""

    def __init__(self, line: Line | None) -> None:
        self._line = line

    def __enter__(self) -> None:
        self._token = _given.set((self._line,))

    def __exit__(self, *_: object) -> None:
        _given.reset(self._token)


def current() -> Line | None:
    if given := _given.get():
        return given[0]
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        if frame.f_code.co_filename in _ENTRANCES:
            return None
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


@cache
def is_users_file(file: str) -> bool:
    """Whether it is neither an installed library's nor among those that do the tracing."""
    if file.startswith("<ipython-input-"):  # a cell, whose text Python has kept
        return True
    if file.startswith(("<", *_INSTALLED)) or "/site-packages/" in file:
        return False
    return not any(map(Path(file).is_relative_to, _TRACING))
