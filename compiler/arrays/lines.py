"""The line of the user's code that a tensor is made for."""

import sys
import sysconfig
from contextvars import ContextVar
from functools import cache
from types import FrameType

Line = tuple[str, int]  # a file, and a number in it

_GRADMARK = ("gradmark.compiler.", "gradmark.backends.", "gradmark.problems.inputs.")
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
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
    while frame and not _is_users(frame.f_code.co_filename, frame.f_globals.get("__name__")):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


@cache
def _is_users(file: str, module: str | None) -> bool:
    is_installed = file.startswith(_INSTALLED) or "/site-packages/" in file
    return not (is_installed or file.startswith("<") or f"{module}.".startswith(_GRADMARK))
