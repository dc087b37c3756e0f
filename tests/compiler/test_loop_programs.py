"""The verifier and the interpreter catch a faulty loop program, and the printer shows one."""

from dataclasses import replace

import numpy as np
import pytest
from loop_programs import FLOAT32, FLOAT64, INT64, Writer

from gradmark.compiler.loops.interpreter import interpret
from gradmark.compiler.loops.memory import StrayAccessError
from gradmark.compiler.loops.printer import text_of
from gradmark.compiler.loops.program import Instruction, Value
from gradmark.compiler.loops.signatures import MalformedProgramError
from gradmark.compiler.loops.verifier import verify


def sum_of_squares():
    w = Writer()
    x, rows = w.input(np.arange(5.0), ("n0",)), w.scalar("n0")
    sums = w.variable(w.spread(np.float64(0), 4))
    with w.loop(0, rows, 4) as t:
        count = w.subtract(rows, t)
        vector = w.first_lanes(w.load(x, t, 4, count), count)
        w.assign(sums, w.add(w.read(sums), w.multiply(vector, vector)))
    w.give(w.total(w.read(sums)))
    return w


def test_the_printer():
    assert text_of(sum_of_squares().program(["n0 > 1"])) == (
        "input input_0[n0]\n"
        "output output_0[1]\n"
        "scalar scalar = n0\n"
        "require n0 > 1\n"
        "\n"
        "function main(input_0: float64[], output_0: float64[], scalar: int64):\n"
        "  spread: float64×4 = spread(0.0, 4)\n"
        "  variable: float64×4 = variable(spread)\n"
        "  for t in range(0, scalar, 4) with state variable:\n"
        "    subtract: int64 = subtract(scalar, t)\n"
        "    load: float64×4 = load(input_0, t, 4, subtract)\n"
        "    first_lanes: float64×4 = first_lanes(load, subtract)\n"
        "    read: float64×4 = read(variable)\n"
        "    multiply: float64×4 = multiply(first_lanes, first_lanes)\n"
        "    add: float64×4 = add(read, multiply)\n"
        "    assign(variable, add)\n"
        "  read.2: float64×4 = read(variable)\n"
        "  total: float64 = total(read.2)\n"
        "  store(output_0, 0, total, None)\n"
    )


def add(w, op, *operands, gives=()):
    w.block.append(Instruction(op, operands, tuple(Value("new", *each) for each in gives)))


def give_twice(w, x, vector):
    out = w.output(FLOAT64, 4)
    w.call(w.function(lambda a, b: w.copy(a, b, 4), out, out), out, out)


def forget_the_state(w, x, vector):
    w.block[2] = replace(w.block[2], state=())


FAULTS = {
    "outside its scope": lambda w, x, v: w.negative(w.block[2].body[0].results[0]),
    "t is used outside": lambda w, x, v: w.negative(w.block[2].counter),
    "in part: .* outside": lambda w, x, v: w.call(w.function(lambda: w.negative(v))),
    "given twice": lambda w, x, v: w.block.append(w.block[0]),
    r"name \['variable'\] as its state": forget_the_state,
    "one dtype": lambda w, x, v: add(w, "add", v, np.float32(1), gives=[(FLOAT64, 4)]),
    "nor a number with a dtype": lambda w, x, v: add(w, "add", v, 1.0, gives=[(FLOAT64, 4)]),
    "differ in length": lambda w, x, v: add(w, "add", v, w.resize(v, 3), gives=[(FLOAT64, 4)]),
    "does not take int64": lambda w, x, v: add(w, "exp", 1, gives=[(INT64, 0)]),
    "float64 with 4 lanes": lambda w, x, v: add(w, "exp", v, gives=[(FLOAT32, 4)]),
    "stands where a value should": lambda w, x, v: add(w, "exp", x, gives=[(FLOAT64, 0)]),
    "operands should be": lambda w, x, v: add(w, "load", x, 0, 0, gives=[(FLOAT64, 0)]),
    "one int64": lambda w, x, v: add(w, "load", x, v, 0, None, gives=[(FLOAT64, 0)]),
    "put into float32": lambda w, x, v: add(w, "store", w.output(FLOAT32, 4), 0, v, None),
    "only halve": lambda w, x, v: add(w, "fold", v, 3, gives=[(FLOAT64, 3)]),
    "input_0 is written": lambda w, x, v: w.store(x, 0, v, None),
    "twice, and writes it": give_twice,
    "do not fit the parameters": lambda w, x, v: add(w, "call", w.function(lambda it: 0, x), v),
    "no instruction jump": lambda w, x, v: add(w, "jump"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_the_verifier_names_a_fault(words):
    w = sum_of_squares()
    verify(w.program())
    FAULTS[words](w, w.inputs[0].array, w.block[0].results[0])
    with pytest.raises(MalformedProgramError, match=words):
        verify(w.program())


def read_what_an_earlier_pass_wrote(w, x):
    with w.loop(0, 2) as t:
        spare = w.allocate(INT64, 2)
        w.store(spare, t, t, None)
        w.load(spare, 0, 0, None)


STRAY = {
    "position 5 is outside an array of 5": lambda w, x: w.load(x, 2, 4, None),
    "position -1 is outside": lambda w, x: w.load(x, -1, 0, None),
    "position 6 is outside": lambda w, x: w.gather(x, 0, w.lane_numbers(0, 3, None), 3, 1),
    "a count is 0": lambda w, x: w.load(x, 0, 4, 0),
    "read before it is written, at `add_to": lambda w, x: w.add_to(w.allocate(INT64, 1), 0, 1, 1),
    "read before it is written, at `load": read_what_an_earlier_pass_wrote,
    "not written whole": lambda w, x: w.copy(w.output(FLOAT64, 1), w.allocate(FLOAT64, 1), 1),
}


@pytest.mark.parametrize("words", STRAY)
def test_the_interpreter_names_a_stray_access(words):
    w = sum_of_squares()
    assert interpret(w.program(), *w.arrays) == [30]
    STRAY[words](w, w.inputs[0].array)
    with pytest.raises(StrayAccessError, match=words):
        interpret(w.program(), *w.arrays)
