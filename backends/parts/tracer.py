"""Looks inside an untimed call, to explain a fault or to learn what the function computes in."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from gradmark.backends import tracing
from gradmark.backends.types import Arrays, Objective
from gradmark.problems.definition import Function


@dataclass(frozen=True)
class Precision:
    """What a function was seen to compute in."""

    half_dtypes: frozenset[str] = frozenset()
    has_autocast: bool = False


class Tracer:
    def trace(self, f: Function, *arguments: Any) -> None:
        """Run all of the Python code of `f`, even if that was compiled before."""
        f(*arguments)

    def listen(self, hear: tracing.Listener, f: Function, *arguments: Any) -> None:
        """Run `f`, and tell `hear` of each function that it calls."""
        tracing.listen(hear, partial(self.trace, f, *arguments))

    def watch(
        self,
        objective: Objective,
        arguments: tuple[Arrays, Arrays],
        see: tracing.Watcher,
        locate: tracing.Locate,
    ) -> None:
        """Take the gradient in reverse mode, and show `see` each operation, if that is possible."""
        return

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        return Precision()
