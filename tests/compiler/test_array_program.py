"""The array program's printer and verifier, and the lines that its tensors carry."""

import inspect
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from array_programs import traced

from gradmark.compiler.arrays import control, lines, refusals, tensors, updates
from gradmark.compiler.arrays.printer import text_of
from gradmark.compiler.arrays.verifier import MalformedProgramError, verify
from gradmark.compiler.errors import UnsupportedError


def test_a_program_is_printed_with_its_body_indented():
    def loss(xp, x):
        return [xp.scan(lambda total, row: (0.5 * total + row, None), 0.0, x[1:])[0]]

    wanted = """\
          v0: int64[] = step()
          v1: float64[] = state(v0; 0)
          v2: float64[] = multiply(0.5, v1)
        v3: float64[5] = argument(0)
        v4: float64[4] = v3[i0 + 1]
          v5: float64[] = gather(v4, v0)
          v6: float64[] = add(v2, v5)
        v7 = scan(v0, 4, first=[0.0], next=[v6])
        v8: float64[] = final(v7; 0)
        return v8"""
    assert text_of(traced(loss, [np.ones(5)])) == textwrap.dedent(wanted)


def test_a_refusal_after_tracing_can_name_the_line():
    line = inspect.currentframe().f_lineno + 1
    [y] = traced(lambda xp, x: [xp.logsumexp(x)], [np.ones(5)])
    with pytest.raises(UnsupportedError) as caught:
        refusals.refuse("this", y.line)
    assert caught.value.frames == [(__file__, line)]
    with lines.at(("model.py", 7)):
        assert (y + 1).line == ("model.py", 7)


def test_the_verifier_finds_faults():
    x, leaked = tensors.argument(0, (3,), float, True), []

    def body(step, states):
        leaked.extend([step, *states])
        return [states[0] * x], [x[step]]

    [final], [stacked] = control.scan(body, [x], 3)
    [loop], (step, state) = final.args, leaked
    verify([final, stacked])
    faults = {
        "outside its body": final + state,
        "its own step": replace(final, args=(replace(loop, args=(step, step, *loop.args[2:])),)),
        r"\(4,\) in place of .* \(3,\)": replace(stacked, shape=(4,)),
        "float32 .* in place of float64": replace(x + x, args=(x, x.astype("float32"))),
        "leaves its source": tensors.view(x, [3], [(0, 1, 1)]),
        "2 indices in place of 1": updates.update_slice(x, x, [0, 0]),
        "no such operation": replace(x, op="placeholder"),
    }
    for message, faulty in faults.items():
        with pytest.raises(MalformedProgramError, match=message):
            verify([faulty])
