"""NumPy, for rules and for the reference."""

from dataclasses import replace
from typing import final

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.numpy import xp
from gradmark.backends.parts import Parts
from gradmark.backends.parts.transforms import Transforms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


@final
class NumpyAdapter(Adapter):
    def set_up(self) -> Namespace:
        return xp.make(self.settings.dtype)

    def make_parts(self) -> Parts:
        return replace(super().make_parts(), transforms=_NoGradient(self))


class _NoGradient(Transforms):
    def grad(self, f: Function, mode: str = "reverse") -> Function:
        raise UnsupportedError(Diagnostic("numpy-has-no-gradient", function="xp.grad"))
