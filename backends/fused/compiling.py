"""A function of arrays, traced and compiled as it meets new shapes."""

import importlib
import itertools
import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradmark.backends.adapter import MalformedResultError, UnsupportedError
from gradmark.backends.fused import lengths, program, runtime, tensors
from gradmark.backends.fused.source import source_of
from gradmark.backends.fused.tensors import Tensor
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError

ROUND_OFF = {"float32": 5e-7, "float64": 1e-13}  # of a constant that the loss makes of a length
Evaluate = Callable[..., tuple[list[Any], list[Any]]]  # of the arrays: the outputs and gradients
_modules = itertools.count()


@dataclass
class Generated:
    trace: lengths.GeneralTrace
    program: program.Program
    paths: Sequence[str]
    dtypes: Sequence[Any]
    dtype: str

    @cached_property
    def source(self) -> str:
        return source_of(self.program, self.paths, self.dtypes, self.dtype)

    @cached_property
    def names(self) -> dict[str, Any]:
        """What its source defines."""
        names: dict[str, Any] = {}
        for module in runtime.MODULES:
            names |= vars(importlib.import_module(f"{runtime.__name__}.{module}"))
        names |= {"__name__": __name__, "CAPTURED": self.program.captured}
        file = f"<fused {next(_modules)}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(True), file
        exec(compile(self.source, file, "exec"), names)
        return names


class Fused:
    def __init__(self, f: Function, variables: int, dtype: str, is_jax: bool = False) -> None:
        """`f` takes arrays, and returns a list with the value first.

        The gradient is for so many of the first arrays. Unless it `is_jax`, it gets tensors.
        """
        self._f, self._variables, self._dtype, self._is_jax = f, variables, dtype, is_jax
        self.generated: list[Generated] = []
        self._by_shapes: dict[Any, Generated] = {}

    def __call__(self, *arrays: Any) -> Any:
        return self.generate(arrays).names["evaluate"](*arrays)

    def generate(self, arrays: Sequence[Any], paths: Sequence[str] = ()) -> Generated:
        shapes, dtypes = [tuple(it.shape) for it in arrays], [np.dtype(it.dtype) for it in arrays]
        if (key := (*shapes, *dtypes)) in self._by_shapes:
            return self._by_shapes[key]

        def trace(shapes: lengths.Shapes) -> list[Tensor]:
            given = [*map(tensors.argument, itertools.count(), shapes, dtypes)]
            if not self._is_jax:
                return [*map(tensors.as_tensor, self._f(*given))]
            from gradmark.backends.fused import jaxpr

            return jaxpr.trace(self._f, given, dtypes)

        try:
            outputs = trace(shapes)
        except (UnsupportedError, MalformedResultError, ProblemError, IndexError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - tensors do less than arrays, so it may be right
            cause = f"{type(error).__name__}: {''.join(str(error).strip().splitlines()[:1])}"
            refusal = f"numba-fused cannot trace this ({cause}): use another backend"
            raise UnsupportedError(refusal).with_traceback(error.__traceback__) from None
        found = next((it for it in self.generated if it.trace.fits(shapes, outputs)), None)
        if found is None:
            general = lengths.generalise(
                trace, shapes, outputs, ROUND_OFF[self._dtype if self._is_jax else "float64"]
            )
            paths = paths or [f"array {at}" for at in range(len(arrays))]
            found = Generated(
                general, program.build(general, self._variables), paths, dtypes, self._dtype
            )
            self.generated.append(found)
        self._by_shapes[key] = found
        return found
