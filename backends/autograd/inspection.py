"""What autograd keeps for the backward pass: whatever the closures of its rules hold."""

import gc
import types
from collections.abc import Iterator
from typing import Any, final

import autograd
import numpy as np

from gradmark.backends.autograd.tracing import hearing
from gradmark.backends.autograd.transforms import boxed
from gradmark.backends.inspection import Held, Inspector
from gradmark.backends.tracing import stack
from gradmark.problems.inputs.values import NumpyArray


@final
class AutogradInspector(Inspector):
    def saved(self) -> Iterator[Held]:
        seen: dict[int, Any] = {
            id(it): it for it in map(_owner, (*self.variables, *self.constants))
        }
        found = []

        def hear(node: Any, *_: Any) -> None:
            if sizes := [each.nbytes for each in _arrays_in(getattr(node, "vjp", None), seen)]:
                found.append(Held([*stack()], sum(sizes), len(sizes)))

        with hearing(hear):
            autograd.make_vjp(lambda x: self.f(tuple(x), self.constants))(boxed(self.variables))
        return iter(found)

    def checkpointing(self, owner: Any, keeps_products: bool) -> tuple[str, str] | None:
        return None if keeps_products else ("autograd", "autograd.checkpoint(plain)")


def _owner(value: Any) -> Any:
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    return value


def _arrays_in(value: Any, seen: dict[int, Any]) -> Iterator[NumpyArray]:
    """Those that have not been `seen`, which keeps what it has seen so that no id recurs."""
    value = _owner(value)
    if not isinstance(value, np.ndarray | tuple | list | types.FunctionType) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        yield value
        return
    if isinstance(value, types.FunctionType):
        value = [each for cell in value.__closure__ or () for each in gc.get_referents(cell)]
    for each in value:
        yield from _arrays_in(each, seen)
