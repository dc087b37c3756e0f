"""A kernel as a function of NumPy's arrays: it checks them, makes the outputs, and calls."""

import ctypes
import math
import re
import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.runtime.building import CACHE_LINE, Status, Unit, module_of
from gradmark.compiler.runtime.calling import launcher, ticket_for
from gradmark.compiler.runtime.linking import NativeFunction, object_code_of

MIN_ALIGNED = 2048  # numbers; for a smaller array, aligning takes longer than it saves
MAX_PLANS = 64  # one for each of the latest sets of shapes
_FAILURES = {
    Status.STRAY_INDEX: (
        IndexError,
        "an index is out of range, which is an error even in a row that is masked out",
    ),
    Status.NO_MEMORY: (MemoryError, "there is not enough memory for a kernel's own arrays"),
    Status.TOO_LARGE_FOR_BLAS: (ValueError, "BLAS takes no matrix with 2³¹ rows or columns"),
    Status.NARROW_INDEX: (ValueError, "a negative index into over 2³¹ rows must be of int64"),
}


class Port(NamedTuple):
    """An input or an output. A length is an int, or a formula of the lengths n0, n1, ..."""

    path: str
    dtype: Any
    shape: tuple[int | str, ...]


class Sizes(NamedTuple):
    """What follows from the shapes of the inputs."""

    scalars: bytes  # as the entry takes them
    outputs: Sequence[tuple[int, ...]]


class Plan(NamedTuple):
    """All that a call needs for inputs of certain shapes."""

    launch: Callable[..., int]
    ticket: bytes
    makers: Sequence[Callable[[], Any]]  # of the outputs
    kept: Sequence[NativeFunction]  # whose addresses those hold


class Kernel:
    """Call it with the inputs, for the list of the outputs. The first call compiles.

    `main` builds the code. It takes the inputs, the constants, the outputs and the scalars, each
    of which has a dtype and a formula of the lengths. `complaints` are its messages for `require`.
    """

    def __init__(
        self,
        main: Callable[..., Any],
        inputs: Sequence[Port],
        constants: Sequence[Any],
        outputs: Sequence[Port],
        scalars: Sequence[tuple[Any, str]],
        requirements: Sequence[str],
        complaints: Sequence[str],
        may_contract: bool,
    ) -> None:
        self._main, self._may_contract = main, may_contract
        self._inputs, self._outputs, self._scalars = inputs, outputs, scalars
        self.constants = [np.asarray(each, order="C") for each in constants]
        self._requirements, self._complaints = requirements, complaints
        self.input_dtypes = [np.dtype(each.dtype) for each in inputs]
        self.output_dtypes = [np.dtype(each.dtype) for each in outputs]
        self._latest: Plan | None = None
        self._plan = lru_cache(MAX_PLANS)(self._plan_for)

    def __getstate__(self) -> dict[str, Any]:
        """It is pickled as its object code, for a process on the same kind of processor."""
        of_this_process = ("_main", "_latest", "_plan", "entry")
        lasting = {name: it for name, it in vars(self).items() if name not in of_this_process}
        return lasting | {"object_code": self.object_code}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _latest=None, _plan=lru_cache(MAX_PLANS)(self._plan_for))

    def module(self) -> Any:
        inputs = [*self.input_dtypes, *(each.dtype for each in self.constants)]
        outputs = [each.dtype for each in self._outputs]
        scalars = [dtype for dtype, _ in self._scalars]
        unit = Unit(self._may_contract, self._complaints)
        return module_of(self._main, inputs, outputs, scalars, unit)

    @cached_property
    def object_code(self) -> bytes:
        return object_code_of(self.module())

    @cached_property
    def entry(self) -> NativeFunction:
        """The one that `module_of` describes."""
        return NativeFunction(self.object_code)

    def __call__(self, *given: Any, threads: int | None = None) -> list[Any]:
        threads = threads or _numba_settings().NUMBA_NUM_THREADS
        plan = self._latest
        if plan and len(given) == len(self._inputs):
            outputs = self._run(plan, given, (), threads)
            if outputs is not None:
                return outputs
        arrays = [_converted(*each) for each in zip(given, self.input_dtypes, strict=True)]
        plan = self._plan(*[each.shape for each in arrays])
        outputs = self._run(plan, (), arrays, threads)
        assert outputs is not None
        self._latest = plan  # only now, as its outputs may not have fitted in memory
        return outputs

    def _run(
        self, plan: Plan, given: tuple[Any, ...], converted: Sequence[Any], threads: int
    ) -> list[Any] | None:
        """None if the inputs that are `given` need converting, or another plan."""
        outputs = [make() for make in plan.makers]
        status = plan.launch(given, (*converted, *self.constants, *outputs), plan.ticket, threads)
        if not status:
            return outputs
        if status == Status.OTHER_INPUTS:
            return None
        raise self.error_for(status)

    def error_for(self, status: int) -> Exception:
        if status >= Status.FIRST_COMPLAINT:
            return ValueError(self._complaints[status - Status.FIRST_COMPLAINT])
        error, message = _FAILURES[Status(status)]
        return error(message)

    @property
    def failures(self) -> dict[int, Exception]:
        """The error for each status that the entry can fail with."""
        first = Status.FIRST_COMPLAINT
        statuses = [*_FAILURES, *range(first, first + len(self._complaints))]
        return {int(status): self.error_for(status) for status in statuses}

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> Sizes:
        """For inputs of these shapes. It raises a ValueError if the kernel cannot take them."""
        lengths = self._checked_lengths(shapes)
        scalars = b"".join(
            struct.pack("d" if np.dtype(dtype).kind == "f" else "q", _evaluated(formula, lengths))
            for dtype, formula in self._scalars
        )
        outputs = [tuple(_evaluated(each, lengths) for each in it.shape) for it in self._outputs]
        return Sizes(scalars, outputs)

    def reading(self, dtypes: Sequence[Any]) -> "Kernel":
        """One that reads integers of these dtypes in place, where they are narrower than its own.

        That is only a matter of how they are stored, as a kernel widens each one that it reads.
        """
        inputs = [
            port._replace(dtype=dtype) if _is_narrower_integer(dtype, port.dtype) else port
            for port, dtype in zip(self._inputs, dtypes, strict=True)
        ]
        return Kernel(
            self._main,
            inputs,
            self.constants,
            self._outputs,
            self._scalars,
            self._requirements,
            self._complaints,
            self._may_contract,
        )

    def _plan_for(self, *shapes: tuple[int, ...]) -> Plan:
        scalars, outputs = self.sizes_for(shapes)
        makers = [*map(maker_of, outputs, self.output_dtypes)]
        entry, (launch, native) = self.entry, launcher()
        ticket = ticket_for(entry, scalars, [*zip(self.input_dtypes, shapes, strict=True)])
        return Plan(launch, ticket, makers, (entry, native))

    def _checked_lengths(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """A kernel trusts these checks, and checks only the indices that it reads."""
        lengths, places = dict[str, int](), dict[str, str]()
        for port, shape in zip(self._inputs, shapes, strict=True):
            for axis, length in enumerate(port.shape):
                if isinstance(length, str) and length.isidentifier() and length not in lengths:
                    lengths[length] = shape[axis] if axis < len(shape) else 0
                    places[length] = f"{port.path}.shape[{axis}]"
        for port, shape in zip(self._inputs, shapes, strict=True):
            wanted = tuple(_evaluated(each, lengths) for each in port.shape)
            if shape != wanted:
                raise ValueError(
                    f"{port.path} has the shape {shape}, and should have {wanted}: the rows' "
                    f"widths are compiled in, as is a length that the loss needs as a plain "
                    f"number, and lengths that it pairs up must be equal"
                )
        for requirement in self._requirements:
            if not _evaluated(requirement, lengths):
                names = dict.fromkeys(re.findall(r"\bn\d+\b", requirement))
                meanings = ", ".join(f"{name} is {places[name]}" for name in names)
                raise ValueError(
                    f"the loss does something else at these lengths, so derive the rule again "
                    f"for them: this one needs {requirement}, where {meanings}"
                )
        return lengths


def _evaluated(formula: int | str, lengths: dict[str, int]) -> Any:
    if not isinstance(formula, str):
        return formula
    try:
        return eval(_compiled(formula), {"math": math}, lengths)
    except (ArithmeticError, ValueError):  # such as 1 / n0 with no rows, which is then infinite
        with np.errstate(all="ignore"):
            as_numpy = {name: np.int64(length) for name, length in lengths.items()}
            return eval(_compiled(formula), {"math": np}, as_numpy)


@cache
def _compiled(formula: str) -> Any:
    return compile(formula, "<a formula of the lengths>", "eval")


def _converted(given: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return np.asarray(given, dtype, "C")
    array = np.asarray(given)
    if array.dtype.kind not in "iub":
        raise TypeError(
            f"an input is {array.dtype}, where the loss was traced with integers or booleans"
        )
    if array.size and (array.dtype == np.uint64 or not np.can_cast(array.dtype, dtype)):
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if int(array.max()) >= 2**63:
            raise ValueError("an input holds integers of over 63 bits, which a kernel cannot")
        if int(array.min()) < least or int(array.max()) > most:
            raise ValueError(f"an input has integers that do not fit in {dtype}, as it was traced")
    return np.asarray(array, dtype, "C")


def _is_narrower_integer(dtype: Any, own: Any) -> bool:
    return np.dtype(dtype).kind == np.dtype(own).kind == "i" and np.can_cast(dtype, own)


def maker_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
    """What makes an empty array for an output."""
    return partial(np.empty if math.prod(shape) < MIN_ALIGNED else _aligned_array, shape, dtype)


def _aligned_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    spare: Any = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    gap = -ctypes.addressof(ctypes.c_char.from_buffer(spare)) % CACHE_LINE
    return np.ndarray(shape, dtype, spare, gap)


@cache
def _numba_settings() -> Any:
    import numba  # only here, as a caller that names its threads need not wait for it

    return numba.config
