"""The books that PyTorch's compiler keeps, read without importing it, which takes a second."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from types import ModuleType

_UTILITIES = "torch._dynamo.utils"

_compiler = importlib.util.find_spec(_UTILITIES.rpartition(".")[0])
if not (_compiler and PathFinder.find_spec(_UTILITIES, _compiler.submodule_search_locations)):
    # Or every count would be zero.
    raise ImportError(f"this PyTorch has no {_UTILITIES}: upgrade gradmark, or use an older one")


def utilities() -> ModuleType | None:
    """None while nothing has been compiled. It is also asked while the compiler is imported."""
    return sys.modules.get(_UTILITIES)
