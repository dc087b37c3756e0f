"""An operation: the call to time, and how to read its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import MalformedResultError, UnsupportedError
from gradmark.backends.operators.arguments import Arguments, Signature
from gradmark.backends.operators.translated import Translated, TranslatedSignature
from gradmark.backends.parts.tracer import Precision
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.inputs.values import InputValues, NumpyArray
from gradmark.problems.operators import Operator


@dataclass(frozen=True)
class Task:
    implementation: Implementation
    operator: Operator
    options: Mapping[str, Any]
    # For a step: makes the problem's inputs as its author does, objects and all.
    make_inputs: Callable[[], Inputs] | None = None
    sparsity: Implementation | None = None  # the problem's hook
    has_fixed_draws: bool = False  # every evaluation draws the same random numbers


@dataclass(frozen=True)
class Outcome:
    value: NumpyArray | None  # a pullback's rule gives none
    derivative: list[NumpyArray] | None = None  # an array for each variable, unless it is `pushed`
    pushed: bool = False  # the derivative is one array, shaped like the value
    lines: NumpyArray | None = None  # of a matrix: the rows, or if pushed the columns, along axis 0
    entries: NumpyArray | None = None  # of a gradient: the only ones that were computed
    state: dict[str, NumpyArray] | None = None  # after a step: its inputs and its result, by path
    matrix: Any = None  # SciPy's CSR over all the variables' entries, in place of `derivative`

    @property
    def numbers(self) -> list[NumpyArray]:
        """All that the derivative stores."""
        return (self.derivative or []) if self.matrix is None else [self.matrix.data]


@dataclass(frozen=True)
class Passes:
    """How a derivative that takes many passes was divided."""

    chunk: int | None = None  # how many are made together, unless all are
    nonzeros: int | None = None
    colours: int | None = None
    arrays: Mapping[str, NumpyArray] = field(default_factory=dict)  # on its pattern, for the record


def dense(array: Any) -> Any:
    """SciPy's, JAX's and PyTorch's sparse arrays each have their own word for it."""
    methods = (getattr(array, name, None) for name in ("toarray", "todense", "to_dense"))
    return next((method() for method in methods if method), array)


def _signature_of(adapter: Adapter, task: Task, point: InputValues) -> Signature:
    if isinstance(task.implementation, Translated):
        return TranslatedSignature(adapter, task.implementation, point, task.operator)
    return Signature(adapter, task.implementation, point, task.operator.seed)


class Operation(ABC):
    """One operator applied to one implementation. It serves any point of the same shapes."""

    fits_other_shapes = True
    passes = Passes()
    notes: tuple[Diagnostic, ...] = ()
    set_up_s = 0.0  # work on the function's structure, which counts as compiling

    def __init__(self, adapter: Adapter, task: Task, point: InputValues) -> None:
        self.adapter, self.task = adapter, task
        self.signature = _signature_of(adapter, task, point)
        self.objective = self.signature.objective()
        self._set_up(point)

    @abstractmethod
    def _set_up(self, point: InputValues) -> None: ...

    def at(self, point: InputValues) -> Self:
        """Itself, unless it was set up for a structure that those inputs do not have."""
        return self

    def bind(self, arguments: Arguments) -> Call:
        """The call to time: the conversions are behind it, the wait for the result is in it."""
        call, wait = self._bind(arguments), self.adapter.wait
        return (lambda: wait(call())) if self.adapter.asynchronous else call

    @abstractmethod
    def _bind(self, arguments: Arguments) -> Call: ...

    @abstractmethod
    def read(self, result: Any) -> Outcome:
        """Its arrays may share memory with the result, which the next call may overwrite."""

    def precision(self, arguments: Arguments) -> Precision:
        variables = tuple(map(self.adapter.parts.user_code.track, arguments.variables))
        return self.adapter.parts.tracer.precision_of(
            self.objective, variables, arguments.constants
        )

    @property
    def share(self) -> float:
        """How much of the work a call does. Less than all of it gives only an estimate."""
        return 1.0

    @property
    def runs(self) -> int:
        """How often a call goes through the function's operations, as once for each chunk."""
        return 1

    @property
    def quicker_way(self) -> Diagnostic:
        """What to do where the whole takes too long."""
        return Diagnostic("use-smaller-problem")

    def shared_part(self, arguments: Arguments) -> Call | None:
        """What a call does once, whatever its share: an estimate must not scale that up."""
        return None

    @property
    def missing_bytes(self) -> int:
        """Of the result, what a call that does only a share never makes."""
        return 0

    def gradient_arrays(self, result: Any) -> list[Any] | None:
        """A gradient's arrays as the backend made them, unless they have yet to be joined."""
        return None

    def finish_on_the_clock(self, result: Any) -> str | None:
        """If `result` may have work left in it, later calls do that work. Returns its type."""
        return None

    def complete(self) -> None:
        """Make the calls bound from now on do all of the work."""
        return

    def _host(self, array: Any, what: str | None = None) -> NumpyArray:
        what = what or self.task.operator.noun
        try:
            host = self.adapter.get(dense(array))
        except (TypeError, ValueError):
            host = None
        if host is None or host.dtype.kind not in "fciub":
            kind = type(array).__name__
            raise MalformedResultError(Diagnostic("result-is-no-array", what=what, kind=kind))
        # A rule may well hand back its value as a number, but not its derivative.
        is_aside = what == "value" and self.task.operator.order > 0
        must_be_on_gpu = self.adapter.settings.device != "cpu" and not is_aside
        if must_be_on_gpu and not self.adapter.parts.device.holds(array):
            raise UnsupportedError(Diagnostic("result-not-on-gpu", what=what))
        return host

    def _pulled(self, arrays: Iterable[Any]) -> list[NumpyArray]:
        """A complex gradient is ∂f/∂x + i·∂f/∂y here, as in PyTorch. JAX gives its conjugate."""
        hosts = [self._host(array) for array in arrays]
        return [
            np.conj(a, out=a.copy()) if self.conjugated and a.dtype.kind == "c" else a
            for a in hosts
        ]

    @property
    def conjugated(self) -> bool:
        written = self.task.implementation
        return self.adapter.conjugates and (written.kind == "variant" or written.using is not None)
