"""NumPy, for rules and for the reference."""

from typing import final

from gradmark.backends.adapter import Adapter, UnsupportedError
from gradmark.backends.numpy import xp
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


@final
class NumpyAdapter(Adapter):
    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

    def _grad(self, f: Function, mode: str = "reverse") -> Function:
        raise UnsupportedError("NumPy lacks xp.grad: write that gradient out by hand")
