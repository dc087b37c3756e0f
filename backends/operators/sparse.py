"""A sparse Jacobian or Hessian: its pattern is found once, and a call makes a pass a colour."""

import copy
import time
from dataclasses import replace
from functools import partial
from typing import Any, Self, final

import numpy as np
from scipy import sparse

from gradmark.backends.adapter import Adapter
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.operators.arguments import Arguments, placed, wanted_inputs
from gradmark.backends.operators.operation import Outcome
from gradmark.backends.operators.passes import ByPasses, HessianRows, JacobianColumns, JacobianRows
from gradmark.backends.sparsity import colouring
from gradmark.backends.types import Arrays, Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Implementation
from gradmark.problems.dtypes import host_dtype
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import SEED, InputValues, NumpyArray, is_array, is_float
from gradmark.problems.types import Array

Part = tuple[NumpyArray, NumpyArray | slice]  # from where in a chunk's result, to where in the CSR


@final
class SparseMatrix(ByPasses):
    """Its passes are those of the dense matrix, each seeded with all the lines of one colour."""

    def _set_up(self, point: InputValues) -> None:
        if any(x.dtype.kind == "c" for x in point.variables):
            raise UnsupportedError(Diagnostic("sparse-complex-variables"))
        started, is_hessian = time.perf_counter(), self.task.operator.order == 2
        self._by_rows = not is_hessian and self.adapter.settings.backend.mode == "reverse"
        self._dense = self._dense_on(self.adapter, point)
        columns = sum(x.size for x in point.variables)
        self._shape = columns if is_hessian else int(np.prod(point.output_shape)), columns
        # A scalar function's hook is about its Hessian.
        self._hook = self.task.sparsity if is_hessian or point.output_shape else None
        pattern = _stated(self._hook, point, self._shape) if self._hook else self._found(point)
        if is_hessian:
            self._colouring = colouring.of_symmetric(pattern)
        elif self._by_rows:
            self._colouring = colouring.of_rows(pattern)
        else:
            self._colouring = colouring.of_columns(pattern)
        super()._set_up(point)
        self._parts, pattern = self._parts_of_chunks(), self._colouring.pattern
        self.set_up_s = time.perf_counter() - started
        arrays = {"pattern": colouring.picture(pattern)}
        if self.adapter.settings.keeps_colouring:
            arrays |= self._colouring.arrays
        count = self._colouring.count
        self.passes = replace(self.passes, nonzeros=pattern.nnz, colours=count, arrays=arrays)
        self._by_structure = {self._structure(point): self}

    def _dense_on(self, adapter: Adapter, point: InputValues) -> ByPasses:
        jacobian = JacobianRows if self._by_rows else JacobianColumns
        kind = HessianRows if self.task.operator.order == 2 else jacobian
        return kind(adapter, self.task, point)

    def _found(self, point: InputValues) -> Any:
        """From the pass itself, so that custom rules and stopped gradients count as they run."""
        adapter = self.adapter.uncompiled()
        dense, point = self._dense_on(adapter, point), point.cast(adapter.settings.dtype)
        arguments, count = dense.signature.put(point), len(point.variables)
        seed = self._floats(np.ones(dense.entry_count()))
        arrays = [*arguments.variables, *arguments.constants]
        floats = [at for at, x in enumerate(dense.signature.arrays(point.inputs)) if is_float(x)]

        def one_pass(seed: Array, *varying: Array) -> Arrays:
            """The other arrays are constants: other indices get another pattern."""
            replaced = dict(zip(floats, varying, strict=True))
            given = tuple(replaced.get(at, x) for at, x in enumerate(arrays))
            return dense.one_pass(dense.start(given[:count], given[count:]), seed)[1:]

        found = adapter.parts.reader.pattern(one_pass, seed, tuple(arrays[at] for at in floats))
        if found.taken_to_be_dense:
            self.notes = (Diagnostic("taken-to-be-dense", operations=found.taken_to_be_dense),)
        return colouring.as_pattern(found.pattern.T if self._by_rows else found.pattern)

    def _floats(self, array: NumpyArray) -> Array:
        """Not made with `xp`, which on some backends only traces."""
        dtype = self.adapter.settings.dtype
        return placed(self.adapter, array.astype(host_dtype(dtype)), dtype)

    def _structure(self, point: InputValues) -> str:
        """Names the inputs that the pattern depends on. A stated one may use any but `wrt`."""
        leaves = trees.leaves(point.without({SEED, *point.wrt}).inputs)
        fixed = [each for each in leaves if is_array(each) and (self._hook or not is_float(each))]
        return InputValues({"": fixed}, ()).digest()

    def at(self, point: InputValues) -> Self:
        structure = self._structure(point)
        if structure not in self._by_structure:
            other = self._by_structure[structure] = SparseMatrix(self.adapter, self.task, point)
            other._by_structure = self._by_structure
        if self.share == 1:
            self._by_structure[structure].complete()
        return self._by_structure[structure]

    def entry_count(self) -> int:
        return self._colouring.count

    def has_forward_pass(self) -> bool:
        return self._dense.has_forward_pass()

    def start(self, variables: Arrays, constants: Arrays, *seeds: Array) -> Any:
        return self._dense.start(variables, constants)

    def one_pass(self, started: Any, unit: Array) -> Arrays:
        xp, (value, *lines) = self.adapter.xp, self._dense.one_pass(started, unit)
        flat = [xp.reshape(line, (-1,)) for line in lines]
        return value, flat[0] if len(flat) == 1 else xp.concatenate(flat)

    def _seeds(self, entries: Any) -> Array:
        wanted, colours, like = entries
        return self.adapter.xp.astype(wanted[:, None] == colours, like.dtype)

    def _parts_of_chunks(self) -> list[Part]:
        found, (count, width) = self._colouring, self._chunks.entries.shape
        chunk, row = np.divmod(np.argsort(self._chunks.entries, axis=None)[found.passes], width)
        rows, columns = self._shape
        sources = row * (columns if self._by_rows else rows) + found.places
        if count == 1:
            return [(sources, slice(None))]
        order = np.argsort(chunk, kind="stable")
        targets = np.split(order, np.searchsorted(chunk[order], np.arange(1, count)))
        return [(sources[each], each) for each in targets]

    def _bind(self, arguments: Arguments) -> Call:
        put, like = self.adapter.put, self._floats(np.zeros(()))
        colours = put(self._colouring.colours.astype(np.int32))
        chunks = [(put(each), colours, like) for each in self._chunks.entries[: self._running]]
        return partial(self._assembled, chunks, arguments)

    def _assembled(self, chunks: list[Any], arguments: Arguments) -> tuple[Array, Any]:
        """A chunk's result is dropped once its entries are in place."""
        pattern = self._colouring.pattern
        data = np.zeros(pattern.nnz, host_dtype(self.adapter.settings.dtype))
        started = self._first(arguments.variables, arguments.constants)
        for entries, (sources, targets) in zip(chunks, self._parts, strict=False):
            value, (block,) = self._each(started, entries)
            data[targets] = self.adapter.get(block).take(sources)
        matrix = copy.copy(pattern)  # the constructor would check the indices again in every call
        matrix.data = data
        return value, matrix

    @property
    def quicker_way(self) -> Diagnostic:
        pattern, name = self._colouring.pattern, "forward" if self._by_rows else "reverse"
        other_way = np.diff((pattern if self._by_rows else pattern.tocsc()).indptr).max()
        if self.task.operator.order == 1 and 2 * other_way < self._colouring.count:
            return Diagnostic("use-mode-of-fewer-colours", mode=name)
        return Diagnostic("use-operator", op=self.task.operator.instead)

    @property
    def missing_bytes(self) -> int:
        return 0

    def read(self, result: Any) -> Outcome:
        """An estimate has only the lines of the colours that were run."""
        value, matrix = self._host(result[0], "value"), result[1]
        if self.share == 1:
            return Outcome(value, matrix=matrix)
        found = self._colouring
        was_run = np.isin(np.arange(found.count), self._chunks.entries[: self._running])
        lines = np.flatnonzero(was_run[found.colours])
        if self.task.operator.order == 2:  # a row is whole once each of its entries has come
            missing = np.repeat(np.arange(self._shape[0]), np.diff(matrix.indptr))
            lines = np.setdiff1d(np.arange(self._shape[0]), missing[~was_run[found.passes]])
        pushed = self.task.operator.order == 1 and not self._by_rows
        return Outcome(value, pushed=pushed, lines=lines, matrix=matrix)


def _stated(hook: Implementation, point: InputValues, shape: tuple[int, int]) -> Any:
    stated = hook.function(**{name: point.inputs[name] for name in wanted_inputs(hook, point)})
    if not (sparse.issparse(stated) or is_array(stated)) or stated.shape != shape:
        got = f"a {type(stated).__name__} of shape {getattr(stated, 'shape', 'unknown')}"
        raise ProblemError(
            f"{hook.name} returns {got}: return a SciPy sparse matrix or an array of shape "
            f"{shape}, with a row for each output and a column for each entry of wrt"
        )
    return colouring.as_pattern(stated)
