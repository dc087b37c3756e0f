"""What a backend raises. Each gives the cell a status of its own."""

from gradmark.compiler.errors import ExplainedError, UnsupportedError

__all__ = ["MalformedResultError", "NoDeviceError", "UnsupportedError"]


class NoDeviceError(Exception):
    """The device that was asked for is not there, so the cell is `unavailable`."""


class MalformedResultError(ExplainedError):
    """A result has another structure than its operator asks for, so the cell is `wrong`."""
