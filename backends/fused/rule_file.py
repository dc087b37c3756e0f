"""The file that `bench derive` writes: a loss's kernels, and all that they need besides Numba."""

import ast
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from gradmark.backends.fused import runtime, tensors
from gradmark.backends.fused.compiling import Generated
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues, is_float

MAX_CAPTURED = 100_000  # numbers
_DOCSTRING = """\
\"\"\"Written by `bench derive`: a fused kernel for the value and the gradient of one loss.

`value_and_grad(**inputs)` takes the loss's inputs by name. The number of rows may change from call
to call. The first call compiles, and NUMBA_NUM_THREADS limits the threads.{}
\"\"\"
"""
_ABOUT_THE_WRAPPER = "\n`loss(**inputs)` is the same loss for {}, which can differentiate it once."
_PYTREES = '''
def flattened(node):
    """The children of a class that is registered with JAX, and its structure."""
    import jax

    return jax.tree_util.tree_flatten(node, is_leaf=lambda each: each is not node)
'''
_TORCH = """
class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *tensors):
        if any(ctx.needs_input_grad[VARIABLES:]):
            raise ValueError(NO_GRADIENT)
        [value], ctx.gradients = evaluate(*(each.detach().numpy() for each in tensors))
        return torch.from_numpy(value)

    @staticmethod
    def backward(ctx, cotangent):
        if torch.is_grad_enabled():
            raise RuntimeError("this rule has no second derivative: leave out create_graph")
        pulled = [cotangent.reshape(()) * torch.from_numpy(each) for each in ctx.gradients]
        return *pulled, *[None] * (len(ctx.needs_input_grad) - VARIABLES)


@torch.compiler.disable
def loss(**inputs):
    return Fused.apply(*map(torch.as_tensor, arrays_of(inputs)))
"""
_JAX = """
def called_back(*arrays):
    results = [jax.ShapeDtypeStruct(VALUE_SHAPE, real)], [
        jax.ShapeDtypeStruct(each.shape, real) for each in arrays[:VARIABLES]
    ]
    [value], gradients = jax.pure_callback(evaluate, results, *arrays, vmap_method="sequential")
    return value, gradients


@jax.custom_vjp
def fused(variables, data):
    return called_back(*variables, *data)[0]


def forward(variables, data):
    if any(each.perturbed for each in data):
        raise ValueError(NO_GRADIENT)
    return called_back(*(each.value for each in (*variables, *data)))


def backward(gradients, cotangent):
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    return [cotangent.reshape(()) * each for each in gradients], None


fused.defvjp(forward, backward, symbolic_zeros=True)


def loss(**inputs):
    arrays = [jax.numpy.asarray(each) for each in arrays_of(inputs)]
    return fused([each.astype(real) for each in arrays[:VARIABLES]], arrays[VARIABLES:])
"""
_WRAPPERS = {"torch": ("PyTorch", _TORCH), "jax": ("JAX", _JAX)}


def rule_file(generated: Generated, point: InputValues, names: Sequence[str], target: str) -> str:
    """`names` are the inputs that the loss takes. `target` is numpy, torch or jax."""
    program = generated.program
    if sum(each.size for each in program.captured) > MAX_CAPTURED:
        tensors.refuse("so large an array into a file, unless it is one of the inputs")
    captured = [
        f"np.array({_literal(it.tolist())}, {it.dtype.name!r}).reshape({it.shape})"
        for it in program.captured
    ]
    parts = [f"CAPTURED = [{', '.join(captured)}]"] * bool(captured)
    parts += [_entry_points(generated, point, names), generated.source]
    imports, library = _library()
    title, wrapper = _WRAPPERS.get(target, ("", ""))
    if wrapper:
        refusal = (
            f"this rule has a gradient only for {', '.join(point.wrt)}: add the other input to wrt"
        )
        constants = f"VARIABLES = {len(program.gradients)}\nNO_GRADIENT = {refusal!a}"
        constants += f"\nVALUE_SHAPE = {program.outputs[0].detail}" * (target == "jax")
        parts += [constants, wrapper]
        imports.append(f"import {target}")
    head = (
        _DOCSTRING.format(_ABOUT_THE_WRAPPER.format(title) * bool(wrapper))
        + "\n"
        + "\n".join(imports)
    )
    return "\n\n\n".join(each.strip() for each in [head, *parts, *library]) + "\n"


def _entry_points(generated: Generated, point: InputValues, names: Sequence[str]) -> str:
    """The user's names and values appear only as literals."""
    lookups, checks = dict[str, str](), list[str]()
    for name in dict.fromkeys([*point.wrt, *names]):
        tree = point.inputs[name]
        for (path, leaf), code in zip(
            trees.with_paths(name, tree), _lookups(f"inputs[{name!a}]", tree), strict=True
        ):
            lookups[path] = code
            if isinstance(leaf, str | int | float) and leaf == leaf:
                refusal = (
                    f"{path} = {leaf!r} is compiled in: derive the rule again for another value"
                )
                checks += [
                    f"    if {name!a} in inputs and {code} != {_literal(leaf)}:",
                    f"        raise ValueError({refusal!a})",
                ]
    if missing := [path for path in generated.paths if path not in lookups]:
        tensors.refuse(f"a model with state, such as {missing[0]}, into a file")
    stream = (f"gradients[{at}]" for at in range(len(point.variables)))
    nested = [_nested(f"inputs[{name!a}]", point.inputs[name], stream) for name in point.wrt]
    lines = [
        "def value_and_grad(**inputs):",
        "    [value], gradients = evaluate(*arrays_of(inputs))",
        f"    return value[()], {nested[0] if len(nested) == 1 else '(' + ', '.join(nested) + ')'}",
        "\n\ndef arrays_of(inputs):",
        *checks,
        f"    return [{', '.join(lookups[path] for path in generated.paths)}]",
    ]
    text = "\n".join(lines)
    has_pytrees = any(
        trees.pytree_node(it) for name in names for it in _subtrees(point.inputs[name])
    )
    return f"{text}\n\n{_PYTREES}" if has_pytrees else text


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not abs(value) < float("inf"):
        return f"float('{value}')"
    if isinstance(value, str):
        return ascii(str.__str__(value))  # a subclass could print as anything
    kind = next((each for each in (bool, int, float) if isinstance(value, each)), None)
    if kind is None:
        tensors.refuse(f"a dict with a key of type {type(value).__name__} into a file")
    return ascii(kind(value))


def _children(code: str, tree: trees.Tree) -> list[tuple[str, trees.Tree]] | None:
    """With the expression for each; None for a leaf."""
    if isinstance(tree, dict | list | tuple):
        pairs = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return [(f"{code}[{_literal(key)}]", child) for key, child in pairs]
    if node := trees.pytree_node(tree):
        return [(f"flattened({code})[0][{at}]", child) for at, child in enumerate(node[0])]
    return None


def _subtrees(tree: trees.Tree) -> Iterator[trees.Tree]:
    """Those that are no plain containers."""
    if isinstance(tree, dict | list | tuple):
        for _, child in _children("", tree) or []:
            yield from _subtrees(child)
    else:
        yield tree


def _lookups(code: str, tree: trees.Tree) -> list[str]:
    if (children := _children(code, tree)) is None:
        return [code]
    return [each for child in children for each in _lookups(*child)]


def _nested(code: str, tree: trees.Tree, gradients: Iterator[str]) -> str:
    if (children := _children(code, tree)) is None:
        return next(gradients) if is_float(tree) else "None"
    parts = [_nested(*child, gradients) for child in children]
    if isinstance(tree, dict):
        entries = (f"{_literal(key)}: {it}" for key, it in zip(tree, parts, strict=True))
        return f"{{{', '.join(entries)}}}"
    listed = f"[{', '.join(parts)}]"
    if isinstance(tree, tuple):
        return f"type({code})._make({listed})" if hasattr(tree, "_make") else f"tuple({listed})"
    return listed if isinstance(tree, list) else f"flattened({code})[1].unflatten({listed})"


def _library() -> tuple[list[str], list[str]]:
    """The imports of the runtime's modules, and the rest of each."""
    plain, named, bodies = set[str](), dict[str, set[str]](), []
    for module in runtime.MODULES:
        source = resources.files(runtime).joinpath(f"{module}.py").read_text("utf-8")
        tree, end = ast.parse(source), 0
        for statement in tree.body:
            if isinstance(statement, ast.Import):
                plain.add(ast.unparse(statement))
            elif isinstance(statement, ast.ImportFrom):
                named.setdefault(str(statement.module), set()).update(
                    it.name for it in statement.names
                )
            else:
                continue
            end = statement.end_lineno or end
        about = "\n".join(
            f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").splitlines()
        )
        bodies.append(about + "\n" + "\n".join(source.splitlines()[end:]))
    froms = [
        f"from {module} import {', '.join(sorted(names))}"
        for module, names in sorted(named.items())
        if not module.startswith("gradmark")
    ]
    return [*sorted(plain), *froms], ["# All that follows is the same for every loss.", *bodies]
