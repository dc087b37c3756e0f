"""How the compiler refuses a function."""

from collections.abc import Sequence


class UnsupportedError(Exception):
    """This cannot be done. The message says what, and what to do instead."""

    frames: Sequence[tuple[str, int]] = ()  # where, innermost first, if its traceback cannot tell
