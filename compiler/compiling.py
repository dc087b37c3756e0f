"""A function of arrays, traced and compiled as it meets new shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler import tracing
from gradmark.compiler.arrays import dtypes, products
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites import checkpointing, constants
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.bindings.numpy import bind
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.lengths import generalising, guarding
from gradmark.compiler.loops import program as loops
from gradmark.compiler.passes import pipeline, timing
from gradmark.compiler.runtime.cache import Cache, key_of
from gradmark.compiler.runtime.launching import Kernel
from gradmark.compiler.targets.python_source import source_of

ROUND_OFF = {"float32": 5e-7, "float64": 1e-13}  # of a constant that the loss makes of a length
Function = Callable[..., Any]


class Stored(NamedTuple):
    """What a cache keeps of a kernel."""

    trace: generalising.GeneralTrace  # without its tensors
    requirements: list[str]
    kernel: Kernel


@dataclass
class Generated:
    """One trace, at each stage on its way to machine code."""

    trace: generalising.GeneralTrace
    paths: Sequence[str]  # the arguments' names
    kinds: Sequence[DType]  # and their dtypes
    variables: int
    dtype: str
    key: str = ""  # under which a cache keeps it
    stored: Stored | None = None  # if it came from a cache
    is_for_a_file: bool = False  # which holds its constants as text

    @cached_property
    def program(self) -> Program:
        outputs = constants.folded(self.trace.outputs, makes_arrays=not self.is_for_a_file)
        trace = replace(self.trace, outputs=checkpointing.checkpointed(outputs))
        return pipeline.graph_of(trace, self.kinds, self.variables, np.dtype(self.dtype))

    @property
    def requirements(self) -> list[str]:
        """On the lengths."""
        return (self.stored or self.program).requirements

    @cached_property
    def loops(self) -> loops.Program:
        return pipeline.loops_of(self.program, self.paths)

    @cached_property
    def source(self) -> str:
        return source_of(self.loops, self.paths)

    @cached_property
    def kernel(self) -> Kernel:
        return self.stored.kernel if self.stored else bind(self.loops, self.paths)

    def evaluate(self, *arrays: Any) -> tuple[list[Any], list[Any]]:
        """The outputs, and the gradients."""
        results, count = self.kernel(*arrays), len(self.trace.outputs)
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
    def __init__(
        self,
        f: Function,
        variables: int,
        dtype: str,
        front_end: str = "xp",
        cache: Cache | None = None,
        frees_lengths: bool = True,
        max_instructions: int | None = None,
    ) -> None:
        """`f` takes arrays, and returns a list with the value first.

        The gradient is for so many of the first arrays. `front_end` is xp, jax or torch.
        Unless it `frees_lengths`, `f` is never traced at other shapes than it is given.
        """
        self._f, self._variables, self._dtype, self._front_end = f, variables, dtype, front_end
        self._cache, self._frees_lengths = cache, frees_lengths
        self._max_instructions = max_instructions
        self._orders: products.Orders = {}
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
        fitting = (it for it in self.generated if it.trace.fits(shapes, outputs, it.requirements))
        found = next(fitting, None)
        if found is None:
            if self._cache:
                found = self._through(self._cache, arrays, outputs)
            else:
                found = self._new(arrays, outputs)
            self.generated.append(found)
        self._by_shapes[key] = found
        return found

    def _new(self, arrays: Sequence[Any], outputs: list[Tensor]) -> Generated:
        shapes = [tuple(it.shape) for it in arrays]
        if self._frees_lengths:
            round_off = ROUND_OFF["float64" if self._front_end == "xp" else self._dtype]
            trace = generalising.generalise(
                partial(self._trace, arrays), shapes, outputs, round_off, len(self.generated)
            )
        else:
            trace = generalising.with_symbols(outputs, shapes, [])
        limits = checkpointing.limits(trace.outputs)  # beyond which another kernel is made
        trace = replace(trace, requirements=[*trace.requirements, *limits])
        made = self._built(trace, _paths(arrays), arrays)
        if self._max_instructions is not None:
            _refuse_if_longer(made, self._max_instructions)
        return made

    def _through(self, cache: Cache, arrays: Sequence[Any], outputs: list[Tensor]) -> Generated:
        """A kernel is found by its own trace, or as the latest of those that differ in numbers."""
        shapes, kinds = [tuple(it.shape) for it in arrays], [np.dtype(it.dtype) for it in arrays]
        structure, numbers = generalising.taken_apart(outputs)
        settings = self._variables, self._dtype, self._front_end, self._frees_lengths
        family = key_of(settings, kinds, [*map(len, shapes)], structure)
        own = key_of(family, shapes, numbers)
        for key in filter(None, (own, cache.get(family))):
            stored: Stored | None = cache.get(key)
            if stored and stored.trace.fits(shapes, outputs, stored.requirements):
                trace = stored.trace.with_tensors(outputs)
                paths = _paths(arrays)
                return Generated(trace, paths, kinds, self._variables, self._dtype, key, stored)
        made = self._new(arrays, outputs)
        made.key = own
        cache.put(own, Stored(replace(made.trace, outputs=[]), made.requirements, made.kernel))
        cache.put(family, own)
        return made

    def for_a_file(self, arrays: Sequence[Any], paths: Sequence[str]) -> Generated:
        """A kernel that is right at other lengths or raises, with no trace to compare it to."""
        shapes = [tuple(it.shape) for it in arrays]
        proposal = generalising.FreeLengths(
            partial(self._trace, arrays), shapes, self.trace(arrays)
        )
        with dtypes.tracing_in(self._dtype), products.keeping_orders(self._orders):
            given = tracing.arguments(arrays, shapes, self._variables)
            trace = guarding.guarded(self._f, given, proposal, self._front_end)
        return self._built(trace, paths, arrays, is_for_a_file=True)

    def trace(self, arrays: Sequence[Any]) -> list[Tensor]:
        with tracing.refusing_failures():
            return self._trace(arrays, [tuple(it.shape) for it in arrays])

    def _trace(self, arrays: Sequence[Any], shapes: generalising.Shapes) -> list[Tensor]:
        with dtypes.tracing_in(self._dtype), products.keeping_orders(self._orders):
            given = tracing.arguments(arrays, shapes, self._variables)
            return tracing.trace(self._f, given, self._front_end)

    def _built(
        self,
        trace: generalising.GeneralTrace,
        paths: Sequence[str],
        arrays: Sequence[Any],
        is_for_a_file: bool = False,
    ) -> Generated:
        kinds = [np.dtype(it.dtype) for it in arrays]
        generated = Generated(trace, paths, kinds, self._variables, self._dtype)
        generated.is_for_a_file = is_for_a_file
        _ = generated.program  # now, as the passes may refuse it
        return generated


def _refuse_if_longer(generated: Generated, max_instructions: int) -> None:
    bodies = [each.body for each in loops.functions(generated.loops.main)]
    count = sum(1 for body in bodies for _ in loops.statements(body))
    if count > max_instructions:
        generalising.refuse_as_unrolled(
            f"code of {count:,} instructions", in_order(generated.trace.outputs)
        )


def _paths(arrays: Sequence[Any]) -> list[str]:
    return [f"array {at}" for at in range(len(arrays))]
