"""From a function of one framework to one that runs on any backend's `xp`."""

import itertools
import linecache
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.translation import (
    axes,
    branches,
    calls,
    elementwise,
    gathers,
    loops,
    origins,
    scatters,
    slopes,
    views,
)
from gradmark.backends.translation.code import Value, places
from gradmark.backends.translation.printing import Printed, printed
from gradmark.backends.translation.writer import Writer
from gradmark.compiler import tracing
from gradmark.compiler.arrays import calls as whole_calls
from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import NumpyArray

_NAME = "translated"
_WRITERS = {
    **axes.WRITERS,
    **branches.WRITERS,
    **calls.WRITERS,
    **elementwise.WRITERS,
    **gathers.WRITERS,
    **loops.WRITERS,
    **scatters.WRITERS,
    **slopes.WRITERS,
    **views.WRITERS,
}
_numbers = itertools.count(1)


@dataclass(frozen=True)
class _Listing:
    """One way to print the function."""

    text: Printed
    wide_integers: list[Value]  # the values that need integers of 64 bits
    wide_floats: list[Value]  # and those that need float64

    @property
    def source(self) -> str:
        return "\n".join(self.text.rows) + "\n"

    def on(self, adapter: Adapter) -> Function:
        has_long = _keeps(adapter, np.int64)
        if self.wide_integers and not has_long:
            raise _refusal("integers of 64 bits", self.wide_integers[0].line)
        if self.wide_floats and not _keeps(adapter, np.float64):
            raise _refusal("float64 numbers beside narrower ones", self.wide_floats[0].line)
        xp = adapter.xp
        names = {"xp": xp, "long": xp.int64 if has_long else xp.int32}
        for name, constant in self.text.constants.items():
            names[name] = adapter.put(constant.array.copy())

        file = f"<translation {next(_numbers)}>"
        linecache.cache[file] = len(self.source), None, self.source.splitlines(True), file
        origins.register(file, self.text.origins)
        exec(compile(self.source, file, "exec"), names)
        function: Function = names[_NAME]
        return function


@dataclass(frozen=True)
class Translation:
    highest_order: int | None  # of the derivatives that are right, if there is a limit
    _exact: _Listing
    _trusting: _Listing | None  # it does not move indices into range, as JAX does

    @property
    def source(self) -> str:
        return self._exact.source

    def source_on(self, adapter: Adapter) -> str:
        """What that backend runs, as long as all indices are in range."""
        return self._trusting.source if self._trusting and _checks_indices(adapter) else self.source

    def on(self, adapter: Adapter) -> Function:
        """It takes the backend's arrays, and returns a list of them."""
        exact = self._exact.on(adapter)
        if self._trusting is None or not _checks_indices(adapter):
            return exact
        return _until_out_of_range(self._trusting.on(adapter), exact)


def translate(
    f: Function, arrays: Sequence[NumpyArray], variables: int, dtype: str, front_end: str
) -> Translation:
    """`f` takes arrays of these shapes and dtypes, and returns a list.

    So many of the first arrays are variables. `front_end` is jax, torch or xp. What cannot be
    carried over raises an UnsupportedError.
    """
    try:
        with dtypes.tracing_in(dtype), whole_calls.keeping():
            given = tracing.arguments(arrays, [it.shape for it in arrays], variables)
            # A float may have another dtype than the cell, and no kernel casts it on its way in.
            given = [replace(x, dtype=it.dtype) for x, it in zip(given, arrays, strict=True)]
            with tracing.refusing_failures():
                outputs = tracing.trace(f, given, front_end)
            return _translation(outputs, len(arrays))
    except UnsupportedError as error:
        if error.what is None:
            raise
        refusal = _refusal(error.what)
        refusal.frames = error.frames
        raise refusal.with_traceback(error.__traceback__) from None


def _translation(outputs: Sequence[Tensor], arguments: int) -> Translation:
    trusting = Writer(_WRITERS, trusts_indices=True)
    listing = _listing(trusting, outputs, arguments)
    if not trusting.trusted:
        return Translation(trusting.highest_order, listing, None)
    exact = Writer(_WRITERS, trusts_indices=False)
    exact_listing = _listing(exact, outputs, arguments)
    return Translation(exact.highest_order, exact_listing, listing)


def _listing(writer: Writer, outputs: Sequence[Tensor], arguments: int) -> _Listing:
    code = writer.code
    writer.write(outputs)
    result = code.value(f"[{places(len(outputs))}]", *map(writer.whole, outputs))
    parameters = [writer.parameter("x", at) for at in range(arguments)]
    values = in_order([result], attrgetter("operands"))
    marked = {*writer.wide_integers}
    integers = [it for it in values if it in marked or _is_beyond_32_bits(it)]
    floats = [it for it in values if _is_float64(it)]
    return _Listing(printed(code.function(_NAME, parameters, result), _NAME), integers, floats)


def _is_beyond_32_bits(value: Value) -> bool:
    if value.array is None or value.array.dtype != np.int64:
        return False
    return not np.array_equal(value.array.astype(np.int32), value.array)


def _is_float64(value: Value) -> bool:
    if value.kind == "constant":
        return bool(value.array.dtype == np.float64)
    return "xp.float64" in value.text


def _keeps(adapter: Adapter, dtype: Any) -> bool:
    return bool(adapter.get(adapter.put(np.zeros(1, dtype))).dtype == dtype)


def _checks_indices(adapter: Adapter) -> bool:
    """Whether an index that is out of range raises an error that can be caught."""
    settings = adapter.settings
    is_eager = not settings.backend.compiled and settings.device == "cpu"
    return is_eager and vars(adapter.xp).get("checks_indices", False)


def _until_out_of_range(trusting: Function, exact: Function) -> Function:
    is_trusted = True

    def translated(*arrays: Any) -> Any:
        nonlocal is_trusted
        if is_trusted:
            try:
                return trusting(*arrays)
            except (IndexError, RuntimeError):  # PyTorch raises either
                is_trusted = False
        return exact(*arrays)

    return translated


def _refusal(what: str, line: Line | None = None) -> UnsupportedError:
    error = UnsupportedError(Diagnostic("cannot-translate", what=what))
    error.what, error.frames = what, [line] if line else []
    return error
