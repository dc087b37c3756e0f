"""gradmark: checked benchmarks of automatic differentiation."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradmark.acceleration.entry import accelerate
    from gradmark.api import advise, load, measure, run
    from gradmark.backends.adapter import Adapter
    from gradmark.backends.conformance.suite import check_backend
    from gradmark.backends.errors import UnsupportedError
    from gradmark.backends.standalone import xp_of
    from gradmark.backends.traits import Backend, Family
    from gradmark.backends.xp.namespace import make_xp
    from gradmark.errors import UsageError
    from gradmark.problems.definition import Problem, problem
    from gradmark.problems.inputs.data import read_data
    from gradmark.reports.interactive import Run

__version__ = "0.1.0"
__all__ = [
    "Adapter",
    "Backend",
    "Family",
    "Problem",
    "Run",
    "UnsupportedError",
    "UsageError",
    "accelerate",
    "advise",
    "check_backend",
    "load",
    "make_xp",
    "measure",
    "problem",
    "read_data",
    "run",
    "xp_of",
]

# Imported at first use, so that `bench --help` and the workers load only what they need.
_HOMES = {
    "acceleration.entry": ("accelerate",),
    "api": ("advise", "load", "measure", "run"),
    "reports.interactive": ("Run",),
    "backends.adapter": ("Adapter",),
    "backends.errors": ("UnsupportedError",),
    "backends.traits": ("Backend", "Family"),
    "backends.conformance.suite": ("check_backend",),
    "backends.xp.namespace": ("make_xp",),
    "backends.standalone": ("xp_of",),
    "magic": ("load_ipython_extension",),
    "errors": ("UsageError",),
    "problems.inputs.data": ("read_data",),
    "problems.definition": ("Problem", "problem"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"gradmark.{home}"), name)
    raise AttributeError(f"gradmark has no {name!r}; it offers {', '.join(__all__)}")


def __dir__() -> list[str]:
    return __all__
