"""The usual mistakes in differentiated code, known by what a framework says of them."""

import re

from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics import Diagnostic, Line
from gradmark.problems.dtypes import MIXED_DTYPES
from gradmark.worker.overlaid_imports import overlaid_modules

_NUMPY = Diagnostic("numpy-on-traced-array")
_BRANCH = Diagnostic("branch-on-traced-value")
# The first that matches "TypeName: message" counts.
_SYMPTOMS = {
    r"TracerBoolConversionError|data-dependent control flow": _BRANCH,
    r"does not support item assignment|arrays are immutable|destination is read-only"
    r"|output array is read-only|in-place operation|inplace operation|inplace arithmetic": (
        Diagnostic("assignment-into-array")
    ),
    r"TracerArrayConversionError|Can't call numpy\(\)|of type (numpy\.)?ArrayBox"
    r"|Cannot access data pointer|'numpy\.\w+' object has no attribute 'requires_grad'": _NUMPY,
    r"ConcretizationTypeError|TracerIntegerConversionError|not 'ArrayBox'": (
        Diagnostic("traced-value-as-number")
    ),
    r"NonConcreteBooleanIndexError": Diagnostic("boolean-index"),
    r"'dict' object (is not callable|has no attribute '(named_)?parameters')": (
        Diagnostic("module-outside-torch")
    ),
    MIXED_DTYPES: Diagnostic("mixed-float-widths"),
    r"\b(BFloat16|Half)\b": Diagnostic("mixed-half-floats"),
    r"backward through the graph a second time|'float' object has no attribute 'requires_grad'": (
        Diagnostic("backward-in-loss")
    ),
    r"expected np\.ndarray \(got Tensor\)": Diagnostic("already-a-tensor"),
    r"'Xp' object is not callable": Diagnostic("misplaced-xp"),
    r"BrokenProcessPool|PicklingError|Can't (pickle|get) local": (
        Diagnostic("spawned-local-function")
    ),
    r"ModuleNotFoundError": Diagnostic("module-not-installed"),
    r"^(SyntaxError|IndentationError|TabError)": Diagnostic("bad-syntax"),
}


def remedy(error: BaseException, line: Line | None, traced: bool) -> Diagnostic | None:
    """`line` is the user's, and `traced` says that an AD backend was running it."""
    if isinstance(error, ModuleNotFoundError):
        if error.name in overlaid_modules():
            return Diagnostic("library-imports-an-overlay", module=error.name)
        for family in (backend.family for backend in BACKENDS.values()):
            if family.packages and family.top_module == error.name:
                return Diagnostic("module-of-a-family", family=family.name)
    symptom, source = f"{type(error).__name__}: {error}", line.source if line else ""
    for pattern, mistake in _SYMPTOMS.items():
        if not re.search(pattern, symptom):
            continue
        if mistake is _BRANCH and re.match(r"while\b", source):
            return Diagnostic("loop-on-traced-value")
        return mistake
    if traced and re.search(r"\b(np|numpy|math|scipy)\.\w", source):
        return _NUMPY
    return None
