"""A program as Python source: its kernels, and the function `evaluate` that runs them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.old.kernels import Buffer, Kernel, KernelWriter

MAX_NAME_LENGTH = 24
_OPTIONS = 'error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=False'


def identifiers(paths: Sequence[str]) -> list[str]:
    """For the user's names. They end in `_`, which no keyword and none of our names does."""
    names: list[str] = []
    for path in paths:
        words = "_".join(re.findall(r"[A-Za-z0-9]+", path))[-MAX_NAME_LENGTH:]
        name = f"{words}_" if words[:1].isalpha() else f"input_{words}_"
        while name in names:
            name += "_"
        names.append(name)
    return names


def source_of(program: Program, paths: Sequence[str], dtypes: Sequence[Any], dtype: str) -> str:
    """It needs the names of `runtime/`, and `CAPTURED`, the list of the captured arrays.

    `evaluate` takes the arrays, which `paths` name, and returns the outputs and the gradients.
    """
    names = identifiers(paths)
    captured = [f"captured_{at}" for at in range(len(program.captured))]
    tables: dict[Node, str] = {}
    for at, table in enumerate(program.outputs):
        tables.setdefault(table, f"output_{at}" if at else "value")
    for name, table in zip(names, program.gradients, strict=False):
        tables.setdefault(table, f"{name}gradient")
    writer = KernelWriter(program, [*names, *captured], tables, program.real.itemsize)
    kernels = writer.write()
    # A maximum's cotangent goes to the entries that equal it, so they must always round alike.
    has_ties = any(
        node.op in ("equal", "not_equal") and any(it.op in ("max", "min") for it in node.args)
        for node in in_order(program.tables)
    )
    head = [
        f"real = np.{program.real}",
        "# A kernel allocates nothing, so it needs no reference counts.",
        f"kernel = numba.njit(fastmath={'False' if has_ties else {'contract'}}, {_OPTIONS})",
    ]
    sources = {name: (name, kind) for name, kind in zip(names, dtypes, strict=True)}
    sources |= {
        name: (f"CAPTURED[{at}]", program.captured[at].dtype) for at, name in enumerate(captured)
    }
    results = [
        _results(program.outputs, (), tables),
        _results(program.gradients, program.outputs, tables),
    ]
    if program.real != dtype:  # the loss casts to float64
        results = [f"[as_floats(each, np.{dtype}) for each in {it}]" for it in results]
    body = [
        *(f"{name} = {_converted(*source)}" for name, source in sources.items()),
        *_checks(program, names, paths),
        *(f"{name} = {_allocation(buffer)}" for name, buffer in writer.buffers.items()),
        *map(_call, kernels),
        f"return {', '.join(results)}",
    ]
    driver = [f"def evaluate({', '.join(names)}):", *(f"    {line}" for line in body)]
    return (
        "\n\n\n".join("\n".join(part) for part in [head, *map(_definition, kernels), driver]) + "\n"
    )


def _converted(code: str, dtype: Any) -> str:
    return f"as_floats({code}, real)" if np.dtype(dtype).kind == "f" else f"as_integers({code})"


def _shape_text(shape: Shape) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def _checks(program: Program, names: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
    """A kernel trusts these, and checks only the indices that it reads."""
    lengths, places = dict[str, str](), dict[str, str]()
    for name, path, shape in zip(names, paths, program.shapes, strict=True):
        for axis, length in enumerate(shape):
            if isinstance(length, Symbol):
                lengths.setdefault(length.text, f"length_of({name}, {axis})")
                places.setdefault(length.text, f"{path}.shape[{axis}]")
    yield from (f"{name} = {code}" for name, code in sorted(lengths.items()))
    for name, path, shape in zip(names, paths, program.shapes, strict=True):
        yield f"if {name}.shape != {_shape_text(shape)}:"
        yield f"    raise wrong_shape({path!a}, {name}, {_shape_text(shape)})"
    for requirement in dict.fromkeys(program.requirements):
        if re.fullmatch(r"n\d+ >= 0", requirement):
            continue
        names_in_it = dict.fromkeys(re.findall(r"\bn\d+\b", requirement))
        meanings = ", ".join(f"{name} is {places[name]}" for name in names_in_it)
        yield f"if not ({requirement}):"
        yield f"    raise wrong_lengths({requirement!a}, {meanings!a})"


def _allocation(buffer: Buffer) -> str:
    initial = "" if buffer.initial is None else f", {buffer.initial}".replace("inf", "np.inf")
    dtype = "real" if buffer.kind == "float" else "whole"
    return f"new_array({_shape_text(buffer.shape)}, {dtype}{initial})"


def _definition(kernel: Kernel) -> list[str]:
    parameters = [*["start", "stop"] * bool(kernel.split), *kernel.lengths, *kernel.arrays]
    pointers = [f"    {name} = pointer({name})" for name in kernel.arrays]
    return ["@kernel", f"def {kernel.name}({', '.join(parameters)}):", *pointers, *kernel.lines]


def _call(kernel: Kernel) -> str:
    if not (loop := kernel.split):
        return f"{kernel.name}({', '.join([*kernel.lengths, *kernel.arrays])})"
    groups = [
        [name for name, it in kernel.arrays.items() if it == kind]
        for kind in ("shared", "summed", "scratch")
    ]
    lists = ", ".join(
        f"[{', '.join(each)}]" for each in [[*kernel.lengths, *groups[0]], *groups[1:]]
    )
    deepest = max((task.nest for task in loop.tasks), key=graph.size_of)
    work = " * ".join(str(axis.length) for axis in deepest)
    return f"in_parts({kernel.name}, {loop.axis.length}, {work}, {lists})"


def _results(tables: Sequence[Node], earlier: Sequence[Node], names: dict[Node, str]) -> str:
    """Two results that are equal are still two arrays."""
    codes = [
        names[it] + ".copy()" * (it in [*earlier, *tables[:at]]) for at, it in enumerate(tables)
    ]
    return f"[{', '.join(codes)}]"
