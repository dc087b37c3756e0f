"""gradmark: checked benchmarks of automatic differentiation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradmark.problems.definition import Problem, problem

__version__ = "0.1.0"
__all__ = ["Problem", "problem"]

# Imported at first use, so that `bench --help` and the workers load only what they need.
_HOMES = {
    "Problem": "gradmark.problems.definition",
    "problem": "gradmark.problems.definition",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"gradmark has no {name!r}; it offers {', '.join(__all__)}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
