"""What `torch.compile` made cannot be sent to a worker, and a backend compiles it anew."""

import importlib
import inspect
from types import MethodType
from typing import Any


def uncompiled(value: Any) -> Any:
    """What was given to `torch.compile`, if that made this very value. Otherwise, the value."""
    if inspect.ismethod(value):
        function = uncompiled(value.__func__)
        return value if function is value.__func__ else MethodType(function, value.__self__)
    # A user's decorator copies a compiled function's attributes, but not its globals.
    is_function = inspect.isfunction(value)
    home = value.__globals__.get("__name__", "") if is_function else type(value).__module__
    if not callable(value) or not home.startswith("torch.") or home.startswith("torch.nn."):
        return value
    compiler = importlib.import_module("torch._dynamo.eval_frame")
    if isinstance(value, compiler.OptimizedModule):
        return value._orig_mod
    is_wrapper = is_function and home == compiler.__name__
    return value._torchdynamo_orig_callable if is_wrapper else value


def is_compiled(value: Any) -> bool:
    return uncompiled(value) is not value
