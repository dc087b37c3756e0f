"""`xp`: the NumPy names that every backend offers, bound straight to the framework's functions."""

import difflib
import math
from collections.abc import Iterable, Mapping
from typing import Any

from gradmark.backends.adapter import UnsupportedError
from gradmark.problems.definition import Function

UNARY = """
    abs sign negative reciprocal square sqrt exp expm1 log log1p log2 log10 floor ceil sin cos
    tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh isfinite isinf isnan
    logical_not
""".split()
BINARY = """
    add subtract multiply divide power maximum minimum logaddexp arctan2 logical_and logical_or
""".split()
REDUCTIONS = """
    sum mean prod max min var std all any argmax argmin cumsum logsumexp
""".split()
SHAPES = """
    reshape ravel transpose swapaxes moveaxis expand_dims squeeze broadcast_to concatenate stack
    flip roll tile repeat
""".split()
SELECTIONS = ["where", "clip", "take", "take_along_axis", "scatter_add", "sort", "argsort", "diff"]
PRODUCTS = """
    matmul dot outer tensordot einsum trace diag tril triu linalg.norm
""".split()
CREATION = """
    asarray array astype zeros ones full zeros_like ones_like full_like arange linspace eye
""".split()

FUNCTIONS = [*UNARY, *BINARY, *REDUCTIONS, *SHAPES, *SELECTIONS, *PRODUCTS, *CREATION]
DTYPES = ["float32", "float64", "int32", "int64", "bool"]
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}


class Xp:
    """Members are plain attributes, so that going through `xp` costs one look-up."""

    def __init__(self, family: str, members: Mapping[str, Any], prefix: str = "") -> None:
        self._family, self._prefix = family, prefix
        for name in {name.partition(".")[0] for name in members}:
            setattr(self, name, members[name] if name in members else self._part(name, members))

    def _part(self, part: str, members: Mapping[str, Any]) -> "Xp":
        start = f"{part}."
        inner = {k.removeprefix(start): v for k, v in members.items() if k.startswith(start)}
        return Xp(self._family, inner, start)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        name = self._prefix + name
        if name in FUNCTIONS:
            raise UnsupportedError(f"{self._family} lacks xp.{name}: write it another way")
        near = difflib.get_close_matches(name, FUNCTIONS)
        hint = f"did you mean {', '.join(near)}?" if near else "the manual lists what it has"
        raise AttributeError(f"xp has no {name}: {hint}")


def members_of(library: Any, names: Iterable[str] = (*FUNCTIONS, *DTYPES)) -> dict[str, Any]:
    """The constants, and those of `names` that a NumPy-like library has."""
    members: dict[str, Any] = dict(CONSTANTS)
    for name in names:
        found = library
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not None:
            members[name] = found
    return members


def creating(library: Any, default: Any) -> dict[str, Function]:
    """A NumPy-like library's creation functions, making floats of the cell's dtype."""

    def choose(dtype: Any, *values: Any) -> Any:
        floating = any(isinstance(value, float) for value in values)
        return default if dtype is None and floating else dtype

    return {
        "zeros": lambda shape, dtype=default: library.zeros(shape, dtype=dtype),
        "ones": lambda shape, dtype=default: library.ones(shape, dtype=dtype),
        "eye": lambda N, M=None, k=0, dtype=default: library.eye(N, M, k, dtype=dtype),
        "full": lambda shape, fill_value, dtype=None: library.full(
            shape, fill_value, dtype=choose(dtype, fill_value)
        ),
        "arange": lambda *span, dtype=None: library.arange(*span, dtype=choose(dtype, *span)),
        "linspace": lambda start, stop, num=50, endpoint=True, dtype=default: library.linspace(
            start, stop, num, endpoint, dtype=dtype
        ),
    }


def floating(mean: Function, default: Any) -> Function:
    """A library's mean, which would pick its own dtype for booleans and integers."""

    def in_dtype(a: Any, *args: Any, **kwargs: Any) -> Any:
        return mean(a if a.dtype.kind in "fc" else a.astype(default), *args, **kwargs)

    return in_dtype
