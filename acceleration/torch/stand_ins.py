"""Runs a function with other tensors in place of those that it reads from outside.

They are swapped as they are used, so no module or global is ever changed.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

from gradmark.compiler.frontends.torch import applying
from gradmark.compiler.frontends.torch.tracing import PATCHING

_CHECKPOINT_STEPS = "_checkpoint_without_reentrant_generator"
if hasattr(checkpoint, f"{_CHECKPOINT_STEPS}_impl"):  # as in newer versions of PyTorch
    _CHECKPOINT_STEPS += "_impl"


@contextmanager
def standing_in(replacements: Mapping[int, Tensor]) -> Iterator[None]:
    """They are by the ids of the tensors that they stand for."""
    if not replacements:
        yield
        return
    swapping, thread = _Swapping(replacements), threading.get_ident()
    with PATCHING:
        earlier = applying.current()

        def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            """No mode sees the call of an `autograd.Function`."""
            if threading.get_ident() == thread:
                args, kwargs = swapping.swapped((args, kwargs))
            return earlier(cls, *args, **kwargs)

        with applying.intercepting(apply), _without_checkpoints(thread), swapping:
            yield


def _without_checkpoints(thread: int) -> AbstractContextManager[Any]:
    """One would run its function again in the backward pass, when nothing is swapped."""
    plain = getattr(checkpoint, _CHECKPOINT_STEPS)

    def steps(*args: Any, **kwargs: Any) -> Iterator[None]:
        """The function runs at its one `yield`."""
        if threading.get_ident() == thread:
            yield
        else:
            yield from plain(*args, **kwargs)

    return patch.object(checkpoint, _CHECKPOINT_STEPS, steps)


class _Swapping(TorchFunctionMode):
    def __init__(self, replacements: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._replacements = replacements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*self.swapped(args), **self.swapped(kwargs or {}))

    def swapped(self, value: Any) -> Any:
        """A container with nothing to swap stays the same object, as tracing knows keys by it."""
        kind = type(value)
        if kind is dict:
            return {name: self.swapped(each) for name, each in value.items()}
        if kind is tuple or kind is list:
            items = [self.swapped(each) for each in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else kind(items)
        return self._replacements.get(id(value), value)
