"""The manual's page on the compiler shows what the compiler prints and promises."""

import re
import textwrap
from pathlib import Path

import numpy as np

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import printer as array_printer
from gradmark.compiler.compiling import Fused
from gradmark.compiler.loops import printer as loop_printer
from gradmark.compiler.runtime.mathematics.accuracy import MAX_ULPS

PAGE = (Path(__file__).parents[2] / "docs" / "compiler.md").read_text(encoding="utf-8")


def test_the_running_example_is_as_each_program_prints_it():
    code, arrays, _, loops, source = re.findall(r"```(?:python)?\n(.*?)\n```", PAGE, re.DOTALL)
    exec(code, names := {})
    function = Fused(lambda *given: [names["loss"](XP, *given)], 1, "float64")
    generated = function.for_a_file([np.array(0.5), np.ones(100)], ["rate", "ys"])
    assert array_printer.text_of(generated.trace.outputs) == arrays
    assert loop_printer.text_of(generated.loops).strip() == loops
    assert textwrap.indent(source, "    ") in generated.source
    assert generated.evaluate(np.array(0.5), np.ones(3)) == ([1.75], [2.0])  # 1 + r + r², 1 + 2r


def test_the_stated_errors_are_those_that_are_tested():
    rows = re.findall(r"^\| (`.*`) \| (\d+) \|$", PAGE, re.MULTILINE)
    assert {name: int(n) for names, n in rows for name in re.findall(r"\w+", names)} == MAX_ULPS
