"""From an exception to a status, and a diagnostic that points at the user's line."""

import os
import re
import traceback
from collections.abc import Sequence

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import MalformedResultError, UnsupportedError
from gradmark.diagnostics import Diagnostic, Line, diagnostic_of, quoted
from gradmark.errors import CellError
from gradmark.problems.errors import ProblemError
from gradmark.results.record.redaction import Redactor
from gradmark.source_lines import Frame, printed_frames, users_line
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
        return CellError("unsupported", diagnostic_of(error).located(_line(error)))
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return CellError("oom", Diagnostic("allocation-failed", exception=explain(error)))
    if adapter and isinstance(error, Exception) and (limit := adapter.cannot(error)):
        exception = _exception(error, _line(error))
        remedy = quoted(limit) if isinstance(limit, str) else limit  # a plug-in gives its own words
        return CellError(
            "unsupported", Diagnostic("framework-limit", exception=exception, remedy=remedy)
        )
    if adapter and adapter.settings.translated_from:  # the user wrote none of the code that ran
        return CellError("unsupported", Diagnostic("translation-fails", exception=explain(error)))
    traced = adapter is not None and adapter.settings.backend.mode != "rule"
    return CellError("error", explain(error, traced=traced))


def explain(
    error: BaseException, otherwise_at: Sequence[Frame] = (), traced: bool = False
) -> Diagnostic:
    """With its remedy, if the mistake is a known one. `traced`: an AD backend ran the code."""
    line = _line(error) or users_line(otherwise_at)
    if isinstance(error, ProblemError):
        return diagnostic_of(error).located(line)
    if remedy := mistakes.remedy(error, line, traced):
        # The framework's own advice would only distract.
        exception = _exception(error, line, is_brief=True)
        return Diagnostic("known-mistake", exception=exception, remedy=remedy)
    return _exception(error, line)


def _exception(error: BaseException, line: Line | None, is_brief: bool = False) -> Diagnostic:
    message: Diagnostic | str
    if len(error.args) == 1 and isinstance(error.args[0], Diagnostic):
        message = error.args[0]
    else:
        message = _gist(error.msg if isinstance(error, SyntaxError) else str(error), is_brief)
    filename = str(error.filename) if isinstance(error, OSError) and error.filename else None
    return Diagnostic(
        "exception", line, type=type(error).__name__, message=message, filename=filename
    )


def _gist(message: str, is_brief: bool) -> str:
    """Its first lines, and its last cause: a wrapper's message ends with what went wrong."""
    message = Redactor.of_worker(os.environ).text(message)
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    count = 1 if is_brief else 2
    rest = [line for line in lines[count:] if not _BOILERPLATE.search(line)]
    causes = [line for line in rest if _CAUSE.search(line)]
    if not causes and not is_brief:
        causes = rest
    gist = " … ".join(map(_shortened, [" ".join(lines[:count]), *causes[-1:]]))
    return re.sub(r"(?<!\.)\.$", "", gist)  # the user's line or a remedy carries the sentence on


def _shortened(text: str) -> str:
    half = MAX_MESSAGE_LENGTH // 2
    return text if len(text) <= MAX_MESSAGE_LENGTH else f"{text[:half]}…{text[-half:]}"


def _line(error: BaseException) -> Line | None:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [(frame.filename, frame.lineno or 0) for frame in stack]
    frames += printed_frames(str(error))  # compilers name the line in their message
    if isinstance(error, UnsupportedError):
        frames += reversed(error.frames)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    return users_line(reversed(frames))
