"""The operators: for an implementation on a backend, the call to time and how to read it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np

from gradmark.backends.adapter import Adapter, Arrays, Call
from gradmark.backends.arguments import Arguments, Signature
from gradmark.backends.chunks import Chunks, default_chunk
from gradmark.problems import trees
from gradmark.problems.definition import Implementation
from gradmark.problems.point import Host, Point, is_float
from gradmark.problems.types import Array
from gradmark.problems.vectors import real_size, unflatten


class MalformedResultError(Exception):
    """A function returned something of another structure than its operator asks for."""


@dataclass(frozen=True)
class Outcome:
    value: Host
    derivative: list[Host] | None = None  # an array for each variable


class Operation(ABC):
    """One operator applied to one implementation. It serves any point of the same shapes."""

    def __init__(self, adapter: Adapter, implementation: Implementation, point: Point) -> None:
        self.adapter = adapter
        self.signature = Signature(adapter, implementation, point)

    def bind(self, arguments: Arguments) -> Call:
        """The call to time: the conversions are behind it, the wait for the result is in it."""
        call, wait = self._bind(arguments), self.adapter.wait
        return (lambda: wait(call())) if self.adapter.asynchronous else call

    @abstractmethod
    def _bind(self, arguments: Arguments) -> Call: ...

    @abstractmethod
    def read(self, result: Any) -> Outcome: ...

    @property
    def share(self) -> float:
        """How much of the work a call does. Less than all of it gives only an estimate."""
        return 1.0

    def complete(self) -> None:
        """Make the calls bound from now on do all of the work."""
        return

    def _host(self, array: Any, what: str) -> Host:
        try:
            host = self.adapter.get(array)
        except (TypeError, ValueError):
            host = np.empty(0, object)
        if host.dtype.kind not in "fciub":
            raise MalformedResultError(f"the {what} is a {type(array).__name__}, not an array")
        return host.copy()  # a rule may hand out the same buffer again

    def _gradient(self, arrays: Iterable[Any], conjugated: bool) -> list[Host]:
        """A complex gradient is ∂f/∂x + i·∂f/∂y here, as in PyTorch. JAX gives its conjugate."""
        gradient = [self._host(array, "gradient") for array in arrays]
        return [np.asarray(array.conj()) for array in gradient] if conjugated else gradient


class _AsWritten(Operation):
    """Calls a function that no framework has to differentiate."""

    def __init__(self, adapter: Adapter, implementation: Implementation, point: Point) -> None:
        super().__init__(adapter, implementation, point)
        self._binder = adapter.binder(self.signature.objective())

    def _bind(self, arguments: Arguments) -> Call:
        if self.adapter.settings.backend.compiled:
            return self._binder(arguments.variables, arguments.constants)
        return self.signature.direct_call(arguments)


@final
class Value(_AsWritten):
    def read(self, result: Any) -> Outcome:
        return Outcome(self._host(result, "value"))


@final
class RuleGradient(_AsWritten):
    def __init__(self, adapter: Adapter, implementation: Implementation, point: Point) -> None:
        super().__init__(adapter, implementation, point)
        wrt = point.wrt_trees if len(point.wrt) > 1 else point.wrt_trees[0]
        self._wrt = wrt
        self._conjugated = implementation.using is not None and adapter.conjugates

    def read(self, result: Any) -> Outcome:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise MalformedResultError("a rule for the gradient must return (value, gradient)")
        try:
            leaves = trees.leaves_like(self._wrt, result[1])
        except trees.StructureError as error:
            raise MalformedResultError(f"the gradient is not nested like wrt: {error}") from None
        pairs = zip(leaves, map(is_float, trees.leaves(self._wrt)), strict=True)
        gradient = self._gradient((leaf for leaf, wanted in pairs if wanted), self._conjugated)
        return Outcome(self._host(result[0], "value"), gradient)


@final
class ReverseGradient(Operation):
    def __init__(self, adapter: Adapter, implementation: Implementation, point: Point) -> None:
        super().__init__(adapter, implementation, point)
        self._binder = adapter.gradient(self.signature.objective())

    def _bind(self, arguments: Arguments) -> Call:
        return self._binder(arguments.variables, arguments.constants)

    def read(self, result: Any) -> Outcome:
        value, gradient = result
        return Outcome(
            self._host(value, "value"), self._gradient(gradient, self.adapter.conjugates)
        )


@final
class ForwardGradient(Operation):
    """A pass an entry, batched in chunks. Until `complete`, only the first chunks are run."""

    def __init__(
        self, adapter: Adapter, implementation: Implementation, point: Point, chunk: int | None
    ) -> None:
        super().__init__(adapter, implementation, point)
        self._variables = point.variables
        self._chunks = Chunks(point, chunk or default_chunk(point))
        self._running = self._chunks.sampled
        self._objective = self.signature.objective()
        self._add_chunk = adapter.staged(self._add_chunk_unstaged)

    @property
    def share(self) -> float:
        return self._running / self._chunks.count

    def complete(self) -> None:
        self._running = self._chunks.count

    def _add_chunk_unstaged(
        self, gradient: Array, entries: Array, variables: Arrays, constants: Arrays
    ) -> tuple[Array, Array]:
        adapter = self.adapter

        def along(direction: Array) -> tuple[Array, Array]:
            tangents, start = [], 0
            for like in self._variables:
                piece = direction[start : (start := start + real_size(like))]
                piece = piece[::2] + 1j * piece[1::2] if like.dtype.kind == "c" else piece
                tangents.append(adapter.xp.reshape(piece, like.shape))
            return adapter.jvp(lambda x: self._objective(x, constants), variables, tuple(tangents))

        values, slopes = adapter.batch(along)(adapter.unit_vectors(entries, len(gradient)))
        return values[0], adapter.xp.scatter_add(gradient, entries, slopes)

    def _bind(self, arguments: Arguments) -> Call:
        put = self.adapter.put
        chunks = [put(entries) for entries in self._chunks.entries[: self._running]]
        zeros = put(np.zeros(self._chunks.entries.size, self.adapter.settings.dtype))
        return partial(self._run, zeros, chunks, arguments.variables, arguments.constants)

    def _run(self, gradient: Array, chunks: list[Array], *arguments: Arrays) -> tuple[Array, Array]:
        for entries in chunks:
            value, gradient = self._add_chunk(gradient, entries, *arguments)
        return value, gradient

    def read(self, result: Any) -> Outcome:
        flat = self._host(result[1], "gradient")[: self._chunks.size]
        return Outcome(self._host(result[0], "value"), unflatten(flat, self._variables))


def make_operation(
    adapter: Adapter,
    implementation: Implementation,
    point: Point,
    op: str,
    options: Mapping[str, Any],
) -> Operation:
    if op == "value":
        return Value(adapter, implementation, point)
    if implementation.kind == "rule":
        return RuleGradient(adapter, implementation, point)
    if adapter.settings.backend.mode == "forward":
        return ForwardGradient(adapter, implementation, point, options.get("chunk"))
    return ReverseGradient(adapter, implementation, point)
