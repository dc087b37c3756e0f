"""Intercepts the calls of a `torch.autograd.Function`, which no mode of PyTorch's is told of."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction, Function, _SingleLevelFunction

from gradmark.compiler.arrays import refusals
from gradmark.compiler.frontends.torch.failures import Failures

Apply = Callable[..., Any]  # takes the class, and then the arguments
_IN_CPP = vars(torch._C._FunctionBase)["apply"]


@contextmanager
def intercepting(apply: Apply) -> Iterator[None]:
    """`apply` gets the calls of every thread."""
    with ExitStack() as patches:
        hook = patch.object(_SingleLevelFunction, "apply", classmethod(apply), create=True)
        patches.enter_context(hook)
        if vars(Function)["apply"] is _IN_CPP:
            patches.enter_context(patch.object(Function, "apply", classmethod(_by_the_base_class)))
        yield


@contextmanager
def refusing_the_rest(is_watched: Callable[[], bool], failures: Failures) -> Iterator[None]:
    """Where `apply` is in C++, one that was looked up earlier cannot be intercepted.

    It still makes a context, and so it is noticed.
    """

    def on_context(context: Any) -> None:
        if is_watched() and sys._getframe(1).f_code is not by_pytorch.__code__:
            name = context._forward_cls.__name__
            with failures:
                refusals.refuse(f"an alias of {name}.apply (call {name}.apply itself)")

    with patch.object(BackwardCFunction, "__init__", on_context):
        yield


def current() -> Apply:
    """What a call would go to now."""
    hook = vars(_SingleLevelFunction).get("apply")
    return hook.__func__ if hook else by_pytorch


def by_pytorch(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _IN_CPP(cls, *args, **kwargs)


def _by_the_base_class(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Function.apply` as it is in the versions of PyTorch that have it in Python."""
    if torch._C._are_functorch_transforms_active():  # they come back here, level by level
        return by_pytorch(cls, *args, **kwargs)
    if cls.setup_context is not _SingleLevelFunction.setup_context:
        bound = inspect.signature(cls.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, bound.kwargs
    return current()(cls, *args, **kwargs)
