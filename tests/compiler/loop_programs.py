"""Loop programs that tests write by hand, and ways to run them."""

import ctypes
import mmap
from contextlib import contextmanager

import numpy as np

from gradmark.compiler.bindings.numpy import bind
from gradmark.compiler.loops.interpreter import interpret
from gradmark.compiler.loops.program import (
    Array,
    For,
    Function,
    Instruction,
    Parameter,
    Program,
    Value,
    While,
    statements,
)
from gradmark.compiler.loops.signatures import results_of
from gradmark.compiler.loops.verifier import verify

INT64, FLOAT32, FLOAT64 = map(np.dtype, ["int64", "float32", "float64"])


class Writer:
    """Any other method adds the instruction of its name, and returns the results."""

    def __init__(self):
        self.block, self.arrays, self.inputs, self.outputs, self.scalars = [], [], [], [], {}

    def __getattr__(self, op):
        def add(*operands, dtype=None):
            results = [
                Array(op, it.dtype)
                if it.holder is Array
                else it.holder(op, it.dtype or dtype, it.lanes)
                for it in results_of(op, operands)
            ]
            self.block.append(Instruction(op, operands, tuple(results)))
            return results if op == "gather" else next(iter(results), None)

        return add

    def input(self, array, shape=None):
        self.arrays.append(array)
        name = f"input_{len(self.inputs)}"
        self.inputs.append(Parameter(Array(name, array.dtype), shape or array.shape))
        return self.inputs[-1].array

    def output(self, dtype, *shape):
        self.outputs.append(Parameter(Array(f"output_{len(self.outputs)}", np.dtype(dtype)), shape))
        return self.outputs[-1].array

    def zeros(self, dtype, size):
        array = self.output(dtype, size)
        zero = np.int64(0) if array.dtype.kind in "iu" else array.dtype.type(0)
        self.fill(array, self.scalar(size), zero)
        return array

    def give(self, value):
        self.store(self.output(value.dtype, max(value.lanes, 1)), 0, value, None)

    def scalar(self, formula, dtype=INT64):
        """A number that is not known when compiling."""
        return self.scalars.setdefault((str(formula), dtype), Value("scalar", dtype))

    @contextmanager
    def _inside(self):
        outer, self.block = self.block, []
        yield self.block
        self.block = outer

    @contextmanager
    def loop(self, start, stop, step=1):
        counter = Value("t", INT64)
        with self._inside() as body:
            yield counter
        self.block.append(For(counter, start, stop, step, body, _state_of(body)))

    def repeat(self, write_head, write_body):
        with self._inside() as head:
            test = write_head()
        with self._inside() as body:
            write_body()
        self.block.append(While(head, test, body, _state_of([*head, *body])))

    def function(self, write, *like):
        """`write` gets parameters of the types of `like`."""
        parameters = [
            Array(it.name, it.dtype)
            if isinstance(it, Array)
            else Value("given", INT64)
            if isinstance(it, int)
            else Value(it.name, it.dtype, it.lanes)
            for it in like
        ]
        with self._inside() as body:
            write(*parameters)
        return Function("part", tuple(parameters), body)

    def program(self, requirements=(), may_contract=False):
        arrays = [each.array for each in (*self.inputs, *self.outputs)]
        main = Function("main", (*arrays, *self.scalars.values()), self.block)
        formulas = [formula for formula, _ in self.scalars]
        return Program(main, self.inputs, [], self.outputs, formulas, requirements, may_contract)

    def kernel(self, **options):
        verify(program := self.program(**options))
        return bind(program, [each.array.name for each in self.inputs])


def _state_of(block):
    instructions = [each for each in statements(block) if isinstance(each, Instruction)]
    own = {result for each in instructions for result in each.results}
    return tuple({each.operands[0] for each in instructions if each.op == "assign"} - own)


def guarded(array, at_the_end):
    """A copy that touches a page which can be neither read nor written."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        address = ctypes.c_void_p(pages.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + size - array.nbytes if at_the_end else page
    copy = np.ndarray(array.shape, array.dtype, pages, start)
    copy[...] = array
    return copy


def check(writer, expected, threads=1, tolerance=0, kernel=None):
    """The interpreter and the C entry both give what is expected, and stay inside their arrays."""
    kernel = kernel or writer.kernel()
    found = [interpret(writer.program(), *writer.arrays, threads=threads)]
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)
    scalars = b"".join(dtype.type(formula).tobytes() for formula, dtype in writer.scalars)
    for at_the_end in (True, False):
        stale = [np.full_like(each, 77) for each in found[0]]
        arrays = [guarded(each, at_the_end) for each in (*writer.arrays, *stale)]
        addresses = np.array([each.ctypes.data for each in arrays])
        assert signature(kernel.entry.address)(addresses.ctypes.data, scalars, threads) == 0
        found.append(arrays[len(writer.arrays) :])
    for outputs in found:
        for at, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
            ours, theirs = ours.ravel(), np.ravel(theirs)
            assert ours.shape == theirs.shape, at
            if tolerance:
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=str(at))
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=str(at))
