"""A loop program's readable source, with the runtime pasted in, does what the program does."""

import ast
import builtins
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from loop_programs import FLOAT32, FLOAT64, INT64, Writer

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.loops.interpreter import interpret
from gradmark.compiler.loops.program import Instruction, Value
from gradmark.compiler.loops.signatures import MalformedProgramError
from gradmark.compiler.loops.verifier import verify
from gradmark.compiler.targets import library
from gradmark.compiler.targets.machine_code import INSTRUCTIONS
from gradmark.compiler.targets.python_source import source_of


@pytest.fixture(scope="module")
def runtime():
    imports, bodies = library.pasted(library.runtime_sources())
    assert "gradmark" not in "".join(imports)
    names = {}
    exec(compile("\n".join([*imports, *bodies]), "<runtime>", "exec"), names)
    return names


def evaluate_of(program, runtime, paths=None):
    verify(program)
    names = dict(runtime)
    exec(source_of(program, paths or [each.array.name for each in program.inputs]), names)
    return names["kernel"]()


def check_source(w, runtime):
    found, expected = (
        evaluate_of(w.program(), runtime)(*w.arrays),
        interpret(w.program(), *w.arrays),
    )
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_allclose(ours, theirs, 1e-5, err_msg=str(at), strict=True)


def test_the_pasted_modules_share_no_name_and_have_every_instruction(runtime):
    sources = library.runtime_sources()
    imports = ast.parse("\n".join(library.pasted(sources).imports))
    names = Counter(it.asname or it.name for it in ast.walk(imports) if isinstance(it, ast.alias))
    names.update(name for source in sources for name in set(library.defined_in(source)))
    assert [name for name, count in names.items() if count > 1 or hasattr(builtins, name)] == []
    assert all(runtime[op].__name__ == op for op in INSTRUCTIONS)


def test_every_element_wise_operation_of_values_and_of_constants(runtime):
    w, tried = Writer(), set()
    samples = [np.float32([0.3, 0.6, 0.1]), np.int64([7, 3, 15]), np.array([True, False, True])]
    values = [[w.load(w.input(each), at, 0, None) for at in range(3)] for each in samples]
    arities = {"fma": 3, "wrapped": 3, "ruled": 2, "where": 2, "select": 2}
    for op, operation in OPERATIONS.items():
        arity = arities.get(op) or getattr(operation.evaluate, "nin", 1)
        test = [values[2][1]] if op in ("where", "select") else []
        for numbers, loaded in zip(samples, values, strict=True):
            for operands in (loaded, [*numbers], [numbers[0], *loaded[1:]]):
                try:
                    w.give(getattr(w, op)(*test, *operands[:arity], dtype=FLOAT64))
                except MalformedProgramError:
                    continue
                tried.add(op)
    assert tried == OPERATIONS.keys() - {"to_float", "position"}
    check_source(w, runtime)


def test_nesting_keeps_the_order_of_operations_and_of_memory(runtime):
    w = Writer()
    x = w.input(np.float32([5, 3, 2]))
    a, b, c = (w.load(x, at, 0, None) for at in range(3))
    w.give(w.subtract(a, w.subtract(b, c)))
    w.give(w.divide(w.negative(w.add(a, b)), w.multiply(b, np.float32(-0.1))))
    w.give(w.equal(w.less(a, b), w.logical_or(w.less(b, c), w.logical_not(w.less(c, a)))))
    w.give(w.maximum(np.float32(-np.inf), w.add(a, np.float32(np.nan))))
    state, spare = w.variable(a), w.allocate(FLOAT32, 3)
    w.copy(spare, x, 3)
    before = w.add(w.read(state), w.load(spare, 0, 0, None))
    w.assign(state, b)
    between = w.total(w.load(spare, 0, 3, None))
    with w.loop(0, 3) as t:
        w.add_to(spare, t, between, None)
    w.give(before)
    w.give(w.load(spare, 0, 3, None))
    head = []

    def goes_on():
        head.append(w.read(state))
        return w.less(w.read(state), np.float32(50))

    def double():
        w.assign(state, c)
        w.assign(state, w.multiply(head[0], c))

    w.repeat(goes_on, double)
    with w.loop(0, 2):
        pass
    w.give(w.read(state))
    check_source(w, runtime)


def test_threads_gathers_and_routines(runtime):
    w = Writer()
    x, i = w.input(np.arange(9.0)), w.input(np.int32([8, -1, 0, 3, 3]), ("n0",))
    sums = w.zeros(FLOAT64, 9)

    def part(start, stop, x, i, sums):
        with w.loop(start, stop, 4) as t:
            count = w.subtract(stop, t)
            rows = w.position(w.load(i, t, 4, count), 9)
            w.scatter_add(sums, 0, rows, 1, count, *w.gather(x, 0, rows, 1, 1))

    function = w.function(part, 0, 0, x, i, sums)
    w.in_parts(function, w.scalar("n0"), 10**9, (x, i), ((sums, w.multiply(3, 3)),))
    w.matrix_product(w.output(FLOAT64, 3, 3), x, sums, 1, 3, 3, 3, True, False)
    check_source(w, runtime)


def test_any_text_stays_text_and_any_name_will_do(runtime):
    awkward = ["load", "for", "np", "x", "x", "", "1st", "é'\"\n\\", "kernel", "main", "load_"]
    w = Writer()
    total = np.int64(0)
    for name in awkward:
        value = Value(name, INT64)
        w.block.append(Instruction("load", (w.input(np.array([2])), 0, 0, None), (value,)))
        total = w.add(total, w.multiply(value, value))
    w.require(w.equal(total, 44), awkward[7])
    w.give(total)
    program = w.program()
    evaluate = evaluate_of(
        replace(program, main=replace(program.main, name="loop")), runtime, awkward
    )
    assert evaluate(*w.arrays) == [44]
    with pytest.raises(ValueError) as raised:
        evaluate(np.array([3]), *w.arrays[1:])
    assert str(raised.value) == awkward[7]
