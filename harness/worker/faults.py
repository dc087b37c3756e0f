"""From an exception to a status, and a reason that points at the user's line."""

import re
import traceback

from gradmark.backends.adapter import Adapter, UnsupportedError
from gradmark.backends.operators import MalformedResultError
from gradmark.errors import CellError
from gradmark.locating import at_users_line, printed_frames
from gradmark.problems.errors import ProblemError

LONGEST_MESSAGE = 300
# XLA's and torch's are not MemoryError.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|[Oo]ut of memory|can't allocate memory|bad_alloc")


def diagnose(error: BaseException, adapter: Adapter | None = None) -> CellError:
    if isinstance(error, CellError):
        return error
    if isinstance(error, MalformedResultError):
        return CellError("wrong", str(error))
    if isinstance(error, UnsupportedError):
        return CellError("unsupported", f"{error}{_where(error)}")
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return CellError("oom", f"{explain(error)}: try a smaller --size or --param")
    if adapter and isinstance(error, Exception) and (remedy := adapter.cannot(error)):
        return CellError("unsupported", f"{explain(error)}. {remedy}")
    return CellError("error", explain(error))


def explain(error: BaseException) -> str:
    if isinstance(error, ProblemError):
        return f"{error}{_where(error)}"
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    gist = " ".join(lines[:2])
    if len(gist) > LONGEST_MESSAGE:
        gist = gist[:LONGEST_MESSAGE] + "…"
    return f"{type(error).__name__}{': ' if gist else ''}{gist}{_where(error)}"


def _where(error: BaseException) -> str:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [(frame.filename, frame.lineno or 0) for frame in stack]
    frames += printed_frames(str(error))  # compilers name the line in their message
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    return at_users_line(reversed(frames))
