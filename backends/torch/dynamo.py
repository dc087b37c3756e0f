"""The books that PyTorch's compiler keeps, read without importing it, which takes a second."""

import importlib
import importlib.util
import sys
from types import ModuleType

_COMPILER = "torch._dynamo"

if importlib.util.find_spec(_COMPILER) is None:  # or every count would be zero
    raise ImportError(f"this PyTorch has no {_COMPILER}: upgrade gradmark, or use an older PyTorch")


def utilities() -> ModuleType | None:
    """None while nothing has been compiled."""
    return importlib.import_module(f"{_COMPILER}.utils") if _COMPILER in sys.modules else None
