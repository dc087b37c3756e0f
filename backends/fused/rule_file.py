"""The file that `bench derive` writes: a loss's kernels, and all that they need besides Numba."""

from importlib import resources

from gradmark.backends import fused
from gradmark.backends.fused import fixed_lengths
from gradmark.backends.fused.entry_points import Interface, entry_points, literal
from gradmark.backends.fused.wrappers import WRAPPERS
from gradmark.compiler.arrays import refusals
from gradmark.compiler.compiling import Generated
from gradmark.compiler.loops.program import ROUTINES, Instruction, Program, functions, statements
from gradmark.compiler.targets import library
from gradmark.problems.inputs.values import InputValues

MAX_CAPTURED = 100_000  # numbers
_DOCSTRING = """\
\"\"\"Written by `bench derive`: a fused kernel for the value and the gradient of one loss.

`value_and_grad(**inputs)` takes the loss's inputs by name. Their lengths may change from call to
call, where the loss's code allows it. Inputs that it was not made for raise a ValueError.

The first call compiles: it runs `main` below once, whose loops and arithmetic build machine code
with Numba's llvmlite. NUMBA_NUM_THREADS limits the threads of `value_and_grad`.{}
\"\"\"
"""
_ABOUT_SCIPY = "\nIt also needs SciPy, for its BLAS and LAPACK."
_ABOUT_THE_WRAPPER = """

`loss(**inputs)` is the same loss for {}, which can differentiate it once. It runs on the CPU,
with as many threads as the framework uses."""


def rule_file(generated: Generated, point: InputValues, interface: Interface, target: str) -> str:
    """`target` is numpy, torch or jax."""
    program = generated.loops
    if sum(each.size for each in program.constants) > MAX_CAPTURED:
        refusals.refuse("so large an array into a file, unless it is one of the inputs")
    captured = [
        f"np.array({literal(it.tolist())}, {it.dtype.name!r}).reshape({it.shape})"
        for it in program.constants
    ]
    parts = [f"CONSTANTS = [{', '.join(captured)}]"] if captured else []
    parts += [f"DTYPE = {generated.dtype!a}", entry_points(generated, point, interface, target)]
    parts.append(generated.source)
    checks = resources.files(fused).joinpath("input_checks.py").read_text("utf-8")
    sources = [checks, *library.runtime_sources()]
    remarks = _ABOUT_SCIPY if _needs_scipy(program) else ""
    if target in WRAPPERS:
        refusal = (
            f"this rule has a gradient only for {', '.join(point.wrt)}: add the other input to wrt"
        )
        constants = f"VARIABLES = {len(point.variables)}\nNO_GRADIENT = {refusal!a}"
        parts += [constants, WRAPPERS[target].source]
        sources += library.binding_sources(target)
        remarks += _ABOUT_THE_WRAPPER.format(WRAPPERS[target].framework)
    imports, bodies = library.pasted(sources)
    remarks += fixed_lengths.remark(generated, [*point.inputs])
    head = _DOCSTRING.format(remarks) + "\n" + "\n".join(imports)
    pieces = [head, *parts, "# All that follows is the same for every loss.", *bodies]
    return "\n\n\n".join(each.strip() for each in pieces) + "\n"


def _needs_scipy(program: Program) -> bool:
    everything = (each for it in functions(program.main) for each in statements(it.body))
    return any(isinstance(each, Instruction) and each.op in ROUTINES for each in everything)
