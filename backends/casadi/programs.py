"""A Python function, traced and compiled for each kind of call, and called through its buffer."""

import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, final

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi.array import OutermostScope, Symbolic, asarray, tracing
from gradmark.backends.casadi.closures import OPTIONS
from gradmark.backends.casadi.forms import Form
from gradmark.backends.parts.report import Report
from gradmark.backends.types import Call
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import NumpyArray

# Indices are compiled in for so many different sets of them, which is enough for the check. If they
# go on changing, as with a job's batches, they become inputs.
MAX_INDEX_SETS = 3

Args = tuple[Any, ...]
Build = Callable[[casadi.Function], Form]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | Symbolic)


def _with_arrays(tree: Any, arrays: Sequence[Any]) -> Any:
    stream = iter(arrays)
    return trees.map_leaves(lambda leaf: next(stream) if _is_array(leaf) else leaf, tree)


def _kind(tree: Any, arrays: list[NumpyArray]) -> Hashable:
    """All of a tree but its arrays' entries. The arrays are added to the list.

    A job does this in every call, so tuples of arrays take the quick way.
    """
    if isinstance(tree, np.ndarray):
        arrays.append(tree)
        return tree.shape, tree.dtype
    if type(tree) is tuple:
        return tuple([_kind(each, arrays) for each in tree])
    kinds = [_kind(np.asarray(each), arrays) for each in trees.leaves(tree) if _is_array(each)]
    return repr(_with_arrays(tree, kinds))


@final
class CasadiReport(Report):
    def __init__(self) -> None:
        self.compilations, self.seconds = 0, 0.0
        self.notes: list[Diagnostic] = []
        self.last_called: Program | None = None

    def compile_seconds(self) -> float:
        return self.seconds

    def remarks(self) -> list[Diagnostic]:
        return [note for at, note in enumerate(self.notes) if note not in self.notes[:at]]

    def held_bytes(self) -> int:
        return self.last_called.held_bytes if self.last_called else 0


class Program:
    """`f` of a list of arrays: for these shapes, and for these indices if it has read any."""

    def __init__(
        self, f: Function, arrays: Sequence[NumpyArray], build: Build, fixes_indices: bool
    ) -> None:
        scope = OutermostScope(fixes_indices)
        with tracing(scope):
            given = [scope.argument(each) for each in arrays]
            result = f(given)
            self._leaves, self._nest = trees.leaves(result), trees.builder(result)
            self._places = [at for at, leaf in enumerate(self._leaves) if _is_array(leaf)]
            self._likes = [asarray(self._leaves[at]) for at in self._places]
            outputs = [each.column for each in self._likes]
        hashes = [hash(each.expression) for each in given]
        self._fixed = {at: arrays[at].copy() for at, it in enumerate(hashes) if it in scope.read}
        used = {hash(each) for each in casadi.symvar(casadi.vcat([MX(0, 1), *outputs]))}
        self._used = [at for at, each in enumerate(hashes) if each in used]
        inputs = [given[at].expression for at in self._used]
        form = build(casadi.Function("f", inputs, outputs, OPTIONS | {"cse": True}))
        self._function, self.notes = form.function, [form.note]
        if self._fixed:
            self.notes.append(Diagnostic("casadi-indices-compiled-in"))
        self._buffer, self._evaluate = self._function.buffer()
        self._calls = weakref.WeakSet[Call]()
        self._pointed_at: object = None

    def fits(self, arrays: Sequence[NumpyArray]) -> bool:
        return all(np.array_equal(arrays[at], fixed) for at, fixed in self._fixed.items())

    @property
    def held_bytes(self) -> int:
        """Its work vectors, and the results of the calls that are bound."""
        function = self._function
        return int(8 * (function.sz_w() + function.sz_iw() + len(self._calls) * function.nnz_out()))

    def bind(self, arrays: Sequence[NumpyArray], report: CasadiReport) -> Call:
        """The call writes its results into the same arrays each time."""
        inputs = [np.ascontiguousarray(arrays[at], float) for at in self._used]
        outputs = [np.empty(like.shape) for like in self._likes]
        result, buffer, evaluate = self._result(outputs), self._buffer, self._evaluate
        are_floats = all(like.dtype.kind == "f" for like in self._likes)

        def call() -> Any:
            if self._pointed_at is not outputs:  # the program's calls share one buffer
                self._point_at(inputs, outputs)
            report.last_called = self
            evaluate()
            if buffer.ret():
                raise ArithmeticError("CasADi could not evaluate the function")
            return result if are_floats else self._in_own_dtypes(outputs)

        self._point_at(inputs, outputs)
        self._calls.add(call)
        return call

    def _point_at(self, inputs: list[NumpyArray], outputs: list[NumpyArray]) -> None:
        for at, each in enumerate(inputs):
            self._buffer.set_arg(at, each.data)
        for at, each in enumerate(outputs):
            self._buffer.set_res(at, each.data)
        self._pointed_at = outputs

    def _in_own_dtypes(self, outputs: list[NumpyArray]) -> Any:
        pairs = zip(outputs, self._likes, strict=True)
        return self._result([each.astype(like.dtype, copy=False) for each, like in pairs])

    def _result(self, outputs: list[NumpyArray]) -> Any:
        leaves = self._leaves.copy()
        for at, each in zip(self._places, outputs, strict=True):
            leaves[at] = each
        return self._nest(iter(leaves))


class Compiled:
    """The arguments of `f` are trees. Whatever is not an array in them is compiled in."""

    def __init__(self, f: Function, build: Build, report: CasadiReport) -> None:
        self._f, self._build, self._report = f, build, report
        self._programs: dict[Hashable, list[Program]] = {}  # by the kind of arguments

    def __call__(self, *args: Any) -> Any:
        return self.bind(*args)()

    def bind(self, *args: Any) -> Call:
        """If it has to compile, that is left to the first call."""
        arrays: list[NumpyArray] = []
        programs = self._programs.setdefault(_kind(args, arrays), [])
        for program in programs:
            if program.fits(arrays):
                return program.bind(arrays, self._report)
        bound: Call | None = None

        def call() -> Any:
            nonlocal bound
            if bound is None:
                found = next((each for each in programs if each.fits(arrays)), None)
                bound = (found or self._compile(args, arrays, programs)).bind(arrays, self._report)
            return bound()

        return call

    def _compile(self, args: Args, arrays: list[NumpyArray], programs: list[Program]) -> Program:
        def of_arrays(given: Sequence[Symbolic]) -> Any:
            return self._f(*_with_arrays(args, given))

        started = time.perf_counter()
        program = Program(of_arrays, arrays, self._build, len(programs) < MAX_INDEX_SETS)
        programs.append(program)
        self._report.compilations += 1
        self._report.seconds += time.perf_counter() - started
        self._report.notes += program.notes
        return program
