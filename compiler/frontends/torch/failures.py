"""The errors that a trace raises into the user's code, which may catch them.

It would then go another way than it does in PyTorch, so the trace must fail all the same.
"""

from types import TracebackType


class Failures:
    """A context that lets an error through, and keeps the first."""

    def __init__(self) -> None:
        self.first: BaseException | None = None

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self.first = self.first or error
