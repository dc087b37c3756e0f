"""The runtime's modules as one piece of source, for a file that must stand alone."""

import ast
import builtins
import keyword
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import NamedTuple

from gradmark import compiler
from gradmark.compiler import runtime
from gradmark.compiler.runtime import mathematics

# Each imports only those before it.
MODULES = (
    "values",
    *(f"mathematics/{each}" for each in mathematics.MODULES if each != "lookup"),
    *("building", "allocating", "lanes", "memory", "positions", "gathering", "scattering"),
    *("threads", "linear_algebra", "heap", "linking", "calling", "launching"),
)
BINDINGS = {
    "jax": ("errors", "bindings/xla_header", "bindings/xla_handler", "bindings/jax"),
    "torch": ("bindings/torch",),
}


class Pasted(NamedTuple):
    imports: list[str]  # a statement each
    bodies: list[str]


@cache
def runtime_sources() -> list[str]:
    folder = resources.files(runtime)
    return [folder.joinpath(f"{module}.py").read_text("utf-8") for module in MODULES]


def binding_sources(framework: str) -> list[str]:
    """They follow the runtime's. As that has a `call` too, theirs is named `call_kernel`."""
    paths = [resources.files(compiler).joinpath(f"{module}.py") for module in BINDINGS[framework]]
    return [it.read_text("utf-8").replace("\ndef call(", "\ndef call_kernel(") for it in paths]


def pasted(sources: Iterable[str]) -> Pasted:
    """Their imports from outside gradmark, merged, and the rest of each."""
    plain, named, bodies = set[str](), dict[str, set[str]](), []
    for source in sources:
        tree, end = ast.parse(source), 0
        for statement in tree.body:
            if isinstance(statement, ast.Import):
                plain.add(ast.unparse(statement))
            elif isinstance(statement, ast.ImportFrom):
                names = named.setdefault(str(statement.module), set())
                names.update(map(ast.unparse, statement.names))
            else:
                continue
            end = statement.end_lineno or end
        about = [f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").splitlines()]
        bodies.append("\n".join([*about, *source.splitlines()[end:]]))
    froms = [
        f"from {module} import {', '.join(sorted(names))}"
        for module, names in sorted(named.items())
        if not module.startswith("gradmark")
    ]
    return Pasted([*sorted(plain), *froms], bodies)


def defined_in(source: str) -> list[str]:
    """The names that its top level assigns or defines."""
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            parts = (each for target in targets for each in ast.walk(target))
            names += [each.id for each in parts if isinstance(each, ast.Name)]
    return names


@cache
def library_names() -> frozenset[str]:
    """Those that a kernel's source must not use for its own."""
    imports = ast.parse("\n".join(pasted(runtime_sources()).imports))
    imported = [it.asname or it.name for it in ast.walk(imports) if isinstance(it, ast.alias)]
    defined = [name for source in runtime_sources() for name in defined_in(source)]
    return frozenset([*imported, *defined, *keyword.kwlist, *dir(builtins), "kernel"])
