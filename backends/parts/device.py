"""The GPU that a cell runs on. It is asked nothing for a cell on the CPU."""

from gradmark.backends.types import Call
from gradmark.problems.types import Array


class Device:
    def holds(self, array: Array) -> bool:
        """Whether a result lies on the device, which shows that it was computed there."""
        return False

    def peak_of(self, call: Call) -> int | None:
        """The most bytes that `call` holds at once, if the framework's allocator can tell."""
        return None
