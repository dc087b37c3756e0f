"""The quickest form of a function: on scalars (`SX`) or matrices (`MX`), and as C or not.

The choice depends on sizes alone, so it is the same on every machine that has a C compiler.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import casadi

from gradmark.backends.casadi.closures import OPTIONS
from gradmark.diagnostics import Diagnostic

# The most scalar operations of an `SX` graph. A loop's body leaves room for its derivative.
MAX_COMPILED_SCALARS = 20_000
MAX_BODY_SCALARS = 8_000
MAX_INTERPRETED_SCALARS = 5_000_000
# The mean entries of a node, up to which scalars are quicker than a loop over its matrix.
MAX_COMPILED_WIDTH = 64
MAX_INTERPRETED_WIDTH = 8
ENTRIES_PER_SCALAR = 4  # at most, as a guess: many nodes only copy, which scalars need not do
# Beyond these, the C compiler takes minutes.
MAX_COMPILED_NODES = 4_000
MAX_FILE_SCALARS = 150_000
MAX_SOURCE_BYTES = 16_000_000  # so long a source is mostly tables of indices
FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-fPIC", "-shared"]


@dataclass(frozen=True)
class Form:
    function: casadi.Function
    note: Diagnostic


def _work(function: casadi.Function, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """The nodes that a call goes through, and the entries that they handle."""
    if function.is_a("SXFunction"):
        return function.n_instructions(), function.n_instructions()
    if function.class_name() in ("Map", "MapSum"):
        inner = function.get_function("f")
        repeats = function.size2_in(0) // max(inner.size2_in(0), 1)
        nodes, entries = _work(inner, known)
        return repeats * nodes, repeats * entries
    if not function.is_a("MXFunction"):  # such as an integrator, which has no scalar form
        return 1, sys.maxsize
    nodes, entries = function.n_instructions(), 0
    for at in range(function.n_instructions()):
        node, kind = function.instruction_MX(at), function.instruction_id(at)
        if kind == casadi.OP_CALL:
            called = node.which_function()
            if hash(called) not in known:
                known[hash(called)] = _work(called, known)
            nodes, entries = nodes + known[hash(called)][0], entries + known[hash(called)][1]
        elif kind == casadi.OP_MTIMES:
            entries += node.dep(1).nnz() * node.dep(2).nnz() // max(node.dep(1).size2(), 1)
        elif kind != casadi.OP_OUTPUT:
            entries += node.nnz()
    return nodes, entries


def _expanded(function: casadi.Function, most: int, width: int) -> casadi.Function | None:
    """In scalar operations, if there are at most so many, and its nodes are no wider than that."""
    nodes, entries = _work(function, {})
    if entries > min(ENTRIES_PER_SCALAR * most, width * nodes):
        return None
    options = OPTIONS | {"cse": True, "is_diff_in": function.is_diff_in()}
    try:
        expanded = function.expand(function.name(), options)
    except RuntimeError:  # a linear solver, or an index that is computed, has no scalar form
        return None
    return expanded if expanded.n_instructions() <= most else None


def as_body(function: casadi.Function) -> casadi.Function:
    """For a loop."""
    expanded = _expanded(function, MAX_BODY_SCALARS, MAX_COMPILED_WIDTH)
    return function if expanded is None else expanded


def as_it_is(function: casadi.Function) -> Form:
    """For a reference, whose few calls would not repay any work on it."""
    return Form(function, _graph(function))


def interpreted(function: casadi.Function, why: Diagnostic) -> Form:
    expanded = _expanded(function, MAX_INTERPRETED_SCALARS, MAX_INTERPRETED_WIDTH)
    chosen = function if expanded is None else expanded
    return Form(chosen, Diagnostic("casadi-interpreted", graph=_graph(chosen), why=why))


def quickest(function: casadi.Function) -> Form:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        return interpreted(function, Diagnostic("casadi-finds-no-compiler", compiler=compiler[0]))
    expanded = _expanded(function, MAX_COMPILED_SCALARS, MAX_COMPILED_WIDTH)
    chosen = function if expanded is None else expanded
    try:
        source = _source(chosen)
    except RuntimeError:
        return interpreted(function, Diagnostic("casadi-has-no-c"))
    if source is None:
        return interpreted(function, Diagnostic("casadi-too-large-for-c"))
    with tempfile.TemporaryDirectory() as folder:
        code, library = Path(folder, "function.c"), Path(folder, "function.so")
        code.write_text(source)
        command = [*compiler, *FLAGS, str(code), "-o", str(library), *_blas(), "-lm"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            failure = Diagnostic("casadi-compiler-failed", message=errors[0] if errors else None)
            return interpreted(function, failure)
        loaded = casadi.external(chosen.name(), str(library))
    return Form(loaded, Diagnostic("casadi-compiled", graph=_graph(chosen)))


def _source(function: casadi.Function) -> str | None:
    """Unless it is too large to compile."""
    parts = [function, *function.find_functions()]
    nodes = sum(each.n_instructions() for each in parts if each.is_a("MXFunction"))
    scalars = sum(each.n_instructions() for each in parts if each.is_a("SXFunction"))
    if nodes > MAX_COMPILED_NODES or scalars > MAX_FILE_SCALARS:
        return None
    generator = casadi.CodeGenerator("function", {"verbose": False})
    generator.add(function)
    source: str = generator.dump()
    return source if len(source) <= MAX_SOURCE_BYTES else None


def _blas() -> list[str]:
    """The arguments that link the OpenBLAS which CasADi comes with."""
    home = Path(casadi.__file__).parent
    found = sorted(home.glob("libcasadi-tp-openblas.*"))
    return [str(found[0]), f"-Wl,-rpath,{home}"] if found else []


def _graph(function: casadi.Function) -> Diagnostic:
    if function.is_a("SXFunction"):
        return Diagnostic("casadi-scalars")
    has_scalar_parts = any(each.is_a("SXFunction") for each in function.find_functions())
    return Diagnostic("casadi-matrices-and-scalars" if has_scalar_parts else "casadi-matrices")
