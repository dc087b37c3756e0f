"""From an exception to a status, and a reason that points at the user's line."""

import re
import traceback
from collections.abc import Sequence

from gradmark.backends.adapter import (
    Adapter,
    MalformedResultError,
    UnsupportedError,
)
from gradmark.diagnostics import Diagnostic, Line, diagnostic_of
from gradmark.errors import CellError
from gradmark.problems.errors import ProblemError
from gradmark.results.record.redaction import Redactor
from gradmark.source_lines import Frame, at_users_line, printed_frames, users_line
from gradmark.worker import mistakes

MAX_MESSAGE_LENGTH = 300
# XLA's and torch's are not MemoryError.
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED|[Oo]ut of memory|can't allocate memory|bad_alloc")
_CAUSE = re.compile(r"\w(Error|Exception): |\berror: ")
_BOILERPLATE = re.compile(
    r"^(See|For simplicity|For more|Set TORCH|Hint|During:|File \"|Traceback|from user code)"
    r"|https?://|^[\W_]*$|TORCH_LOGS|JAX_TRACEBACK"
)


def diagnose(error: BaseException, adapter: Adapter | None = None) -> CellError:
    if isinstance(error, CellError):
        return error
    if isinstance(error, MalformedResultError):
        return CellError("wrong", diagnostic_of(error))
    if isinstance(error, UnsupportedError):
        return CellError("unsupported", _located(error))
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return CellError("oom", f"{explain(error)}: free some memory")
    if adapter and isinstance(error, Exception) and (limit := adapter.cannot(error)):
        return CellError("unsupported", f"{_summary(error)}{_where(error)}. {limit}")
    if isinstance(error, ProblemError):
        return CellError("error", _located(error))
    traced = adapter is not None and adapter.settings.backend.mode != "rule"
    return CellError("error", explain(error, traced=traced))


def explain(error: BaseException, otherwise_at: Sequence[Frame] = (), traced: bool = False) -> str:
    where = _where(error) or at_users_line(otherwise_at)
    if isinstance(error, ProblemError):
        return f"{error}{where}"
    advice = mistakes.remedy(error, where, traced)
    # Where the mistake is known, a framework's own advice would only distract.
    return f"{_summary(error, 1)}{where}: {advice}" if advice else f"{_summary(error)}{where}"


def _summary(error: BaseException, max_lines: int = 2) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    message = Redactor().text(message)  # while it is whole: half a secret is not recognised
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    # A wrapper's message, or a dump, ends with what went wrong.
    rest = [line for line in lines[max_lines:] if not _BOILERPLATE.search(line)]
    causes = [line for line in rest if _CAUSE.search(line)] or rest * (max_lines > 1)
    gist = " … ".join(map(_shortened, [" ".join(lines[:max_lines]), *causes[-1:]]))
    return f"{type(error).__name__}{': ' if gist else ''}{gist}"


def _shortened(text: str) -> str:
    half = MAX_MESSAGE_LENGTH // 2
    return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[:half]}…{text[-half:]}"


def _located(error: BaseException) -> Diagnostic:
    return diagnostic_of(error).located(_line(error))


def _where(error: BaseException) -> str:
    return str(_line(error) or "")


def _line(error: BaseException) -> Line | None:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [(frame.filename, frame.lineno or 0) for frame in stack]
    frames += printed_frames(str(error))  # compilers name the line in their message
    if isinstance(error, UnsupportedError):
        frames += reversed(error.frames)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    return users_line(reversed(frames))
