"""How the compiler refuses a function."""

from collections.abc import Sequence


class ExplainedError(Exception):
    """Its message already says what to change. Tracing makes a refusal of any other error."""


class UnsupportedError(ExplainedError):
    """This cannot be done. The message says what, and what to do instead."""

    what: str | None = None  # the operation alone, if the compiler has refused one
    frames: Sequence[tuple[str, int]] = ()  # where, innermost first, if its traceback cannot tell
