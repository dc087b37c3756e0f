"""Why a function cannot be replaced by a kernel, and the calls that show it."""

import io
from types import FrameType, ModuleType
from typing import Any

from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.errors import UnsupportedError

_BY_MODULE = {
    "time": "reads the clock",
    **dict.fromkeys(["io", "_io"], "opens a file"),
    **dict.fromkeys(["posix", "nt", "_posixsubprocess", "select"], "calls the operating system"),
}
_BY_NAME = {
    "print": "prints",
    "input": "reads from the terminal",
    "breakpoint": "starts the debugger",
    "globals": "looks up globals by computed names",
    **dict.fromkeys(["datetime.now", "datetime.utcnow"], "reads the clock"),
    **dict.fromkeys(["datetime.today", "date.today"], "reads the clock"),
}
# Functions of NumPy and the frameworks, within which nothing else is recorded.
OF_MACHINERY = {
    **dict.fromkeys("load loadtxt genfromtxt save savez savetxt".split(), "uses a file"),
    **dict.fromkeys(["manual_seed", "seed"], "seeds a random generator"),
}
_RANDOM_NAMES = ("equinox._jit",)  # modules that draw only to make a name unique
_BY_PYTHON_MODULE = {
    "logging": "logs",
    "queue": "uses a queue",
    **dict.fromkeys(["concurrent", "multiprocessing", "subprocess"], "hands work to others"),
    **dict.fromkeys(["socket", "sqlite3"], "uses a connection"),
}
_BY_PYTHON_NAME = {
    ("threading", "start"): "hands work to others",
    ("random", "seed"): "seeds a random generator",
}


def refusal(what: str, line: Line | None) -> UnsupportedError:
    error = UnsupportedError(f"the function {what}, which a kernel would not do at each call")
    if line:
        error.frames = [line]
    return error


def effect_of_builtin(function: Any, frame: FrameType) -> str | None:
    owner = getattr(function, "__self__", None)
    if function.__name__ in ("fromfile", "tofile"):
        return "uses a file"
    if type(owner) is ModuleType:
        if owner.__name__ == "builtins":
            return _BY_NAME.get(function.__name__)
        if function.__name__ in ("urandom", "getrandom"):
            is_for_a_name = frame.f_globals.get("__name__") in _RANDOM_NAMES
            return None if is_for_a_name else "draws random numbers"
        return None if function.__name__ == "fspath" else _BY_MODULE.get(owner.__name__)
    if issubclass(type(owner), io.IOBase):
        return "uses a file"
    return _BY_NAME.get(function.__qualname__) if issubclass(type(owner), type) else None


def effect_of_frame(frame: FrameType, is_for_user: bool) -> str | None:
    """Of a function of the standard library that is about to run."""
    module = str(frame.f_globals.get("__name__"))
    if module == "logging" and not is_for_user:  # libraries offer lines that nobody asks for
        return "logs" if frame.f_code.co_name == "_log" else None
    by_name = _BY_PYTHON_NAME.get((module, frame.f_code.co_name))
    return by_name or _BY_PYTHON_MODULE.get(module.partition(".")[0])
