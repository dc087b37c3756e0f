"""A function of arrays, traced and compiled as it meets new shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.rewrites import checkpointing, constants
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.tensors import Tensor
from gradmark.compiler.bindings.numpy import bind
from gradmark.compiler.errors import ExplainedError, UnsupportedError
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.lengths import generalising, guarding
from gradmark.compiler.loops import program as loops
from gradmark.compiler.passes import pipeline, timing
from gradmark.compiler.runtime.launching import Kernel
from gradmark.compiler.targets.python_source import source_of

ROUND_OFF = {"float32": 5e-7, "float64": 1e-13}  # of a constant that the loss makes of a length
Function = Callable[..., Any]


@dataclass
class Generated:
    """One trace, at each stage on its way to machine code."""

    trace: generalising.GeneralTrace
    program: Program
    paths: Sequence[str]  # the arguments' names
    dtype: str

    @cached_property
    def loops(self) -> loops.Program:
        return pipeline.loops_of(self.program, self.paths)

    @cached_property
    def source(self) -> str:
        return source_of(self.loops, self.paths)

    @cached_property
    def kernel(self) -> Kernel:
        return bind(self.loops, self.paths)

    def evaluate(self, *arrays: Any) -> tuple[list[Any], list[Any]]:
        """The outputs, and the gradients."""
        results, count = self.kernel(*arrays), len(self.program.outputs)
        return results[:count], results[count:]

    def timed(self, *arrays: Any) -> list[tuple[str, float]]:
        """The seconds that each part of one call takes."""
        kernel, names = self._with_clocks
        return [*zip(names, (np.diff(kernel(*arrays)[-1]) / 1e9).tolist(), strict=True)]

    @cached_property
    def _with_clocks(self) -> tuple[Kernel, list[str]]:
        program, names = timing.with_clocks(self.loops)
        return bind(program, self.paths), names


class Fused:
    def __init__(self, f: Function, variables: int, dtype: str, front_end: str = "xp") -> None:
        """`f` takes arrays, and returns a list with the value first.

        The gradient is for so many of the first arrays. `front_end` is xp, jax or torch.
        """
        self._f, self._variables, self._dtype, self._front_end = f, variables, dtype, front_end
        self.generated: list[Generated] = []
        self._by_shapes: dict[Any, Generated] = {}

    def __call__(self, *arrays: Any) -> Any:
        return self.generate(arrays).evaluate(*arrays)

    def generate(self, arrays: Sequence[Any]) -> Generated:
        """A kernel for these arrays. An earlier one is used if their trace is the same as its."""
        shapes, kinds = [tuple(it.shape) for it in arrays], [np.dtype(it.dtype) for it in arrays]
        if (key := (*shapes, *kinds)) in self._by_shapes:
            return self._by_shapes[key]
        outputs = self.trace(arrays)
        found = next(
            (
                it
                for it in self.generated
                if it.trace.fits(shapes, outputs, it.program.requirements)
            ),
            None,
        )
        if found is None:
            paths = [f"array {at}" for at in range(len(arrays))]
            round_off = ROUND_OFF["float64" if self._front_end == "xp" else self._dtype]
            trace = generalising.generalise(
                partial(self._trace, arrays), shapes, outputs, round_off, len(self.generated) == 1
            )
            limits = checkpointing.limits(trace.outputs)  # beyond which another kernel is made
            trace = replace(trace, requirements=[*trace.requirements, *limits])
            found = self._built(trace, paths, kinds)
            self.generated.append(found)
        self._by_shapes[key] = found
        return found

    def for_a_file(self, arrays: Sequence[Any], paths: Sequence[str]) -> Generated:
        """A kernel that is right at other lengths or raises, with no trace to compare it to."""
        shapes = [tuple(it.shape) for it in arrays]
        proposal = generalising.FreeLengths(
            partial(self._trace, arrays), shapes, self.trace(arrays)
        )
        with dtypes.tracing_in(self._dtype):
            given = self._arguments(arrays, shapes)
            trace = guarding.guarded(self._f, given, proposal, self._front_end)
        return self._built(trace, paths, [np.dtype(it.dtype) for it in arrays])

    def trace(self, arrays: Sequence[Any]) -> list[Tensor]:
        try:
            return self._trace(arrays, [tuple(it.shape) for it in arrays])
        except (ExplainedError, IndexError, MemoryError):
            raise
        except Exception as error:  # noqa: BLE001 - tensors do less than arrays, so it may be right
            cause = f"{type(error).__name__}: {''.join(str(error).strip().splitlines()[:1])}"
            refusal = f"numba-fused cannot trace this ({cause}): use another backend"
            raise UnsupportedError(refusal).with_traceback(error.__traceback__) from None

    def _arguments(self, arrays: Sequence[Any], shapes: generalising.Shapes) -> list[Tensor]:
        return [
            tensors.argument(at, shape, array.dtype, at < self._variables)
            for at, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
        ]

    def _trace(self, arrays: Sequence[Any], shapes: generalising.Shapes) -> list[Tensor]:
        with dtypes.tracing_in(self._dtype):
            with tensors.limited_tracing(tensors.MAX_TRACED):
                outputs = self._read(self._arguments(arrays, shapes))
            return rolled(outputs)

    def _read(self, given: Sequence[Tensor]) -> list[Tensor]:
        """A framework is imported only for its own code."""
        if self._front_end == "jax":
            from gradmark.compiler.frontends.jax import reader

            return reader.trace(self._f, given)
        if self._front_end == "torch":
            from gradmark.compiler.frontends.torch import tracing

            return tracing.trace(self._f, given)
        return [*map(tensors.as_tensor, self._f(*given))]

    def _built(
        self, trace: generalising.GeneralTrace, paths: Sequence[str], kinds: Sequence[Any]
    ) -> Generated:
        trace = replace(trace, outputs=checkpointing.checkpointed(constants.folded(trace.outputs)))
        built = pipeline.graph_of(trace, kinds, self._variables, np.dtype(self._dtype))
        return Generated(trace, built, paths, self._dtype)
