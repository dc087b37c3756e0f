"""The functions of a derived file that take the loss's inputs by name, and check them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradmark.backends.fused import input_checks as checks
from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.operations import ARITHMETIC
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Generated
from gradmark.compiler.expressions.graph import Node
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.torch_modules import TorchModule
from gradmark.problems.inputs.values import InputValues, is_array, is_float


@dataclass(frozen=True)
class Interface:
    """How the loss treats its inputs."""

    taken: Sequence[str]
    ignored: Sequence[str]  # the problem's other inputs
    defaults: Mapping[str, Any]  # of its arguments
    minds_order: bool  # of a dict's keys
    minds_floats: bool  # it does something else in the other dtype, such as use another eps


def entry_points(
    generated: Generated, point: InputValues, interface: Interface, target: str
) -> str:
    """The user's names and values appear only as literals."""
    names = [*dict.fromkeys([*point.wrt, *interface.taken])]
    lookups, lines, needed = dict[str, str](), list[str](), list[str]()
    exact = {generated.paths[at] for at in _computed_with(generated)}
    modules = {
        name: network
        for name, network in point.networks.items()
        if name in names and isinstance(network, TorchModule)
    }
    states = [it.state_name for it in modules.values() if _is_read(it.state_name, point, generated)]
    if states and target != "torch":
        refusals.refuse(
            "a module with buffers or frozen parameters into a file without --for torch"
        )
    lines += [_opening(name, module, point) for name, module in modules.items()]
    for name in [*names, *states]:
        tree, code = point.inputs[name], f"inputs[{name!a}]"
        paths = [path for path, _ in trees.with_paths(name, tree)]
        lookups |= zip(paths, _lookups(code, tree), strict=True)
        found = [*_checks(name, code, tree, iter(paths), exact, interface)]
        if _can_be_left_out(name, tree, interface):
            lines += [f"if {name!a} in inputs:", *(f"    {line}" for line in found)]
        else:
            lines += found
            needed.append(name)
    if missing := [path for path in generated.paths if path not in lookups]:
        refusals.refuse(f"a model with state, such as {missing[0]}, into a file")
    needed = [name for name in needed if name not in states]
    known = [*dict.fromkeys([*names, *interface.ignored])]
    stream = (f"gradients[{at}]" for at in range(len(point.variables)))
    nested = [_nested(f"inputs[{name!a}]", point.inputs[name], stream) for name in point.wrt]
    gradient = nested[0] if len(nested) == 1 else f"({', '.join(nested)})"
    return "\n".join(
        [
            "def value_and_grad(**inputs):",
            "    arrays = [*map(without_autograd, arrays_of(inputs, check_array))]",
            "    value, *gradients = kernel()(*arrays)",
            "    value = np.asarray(value, widest_float(arrays, DTYPE))",
            "    gradients = [*map(in_dtype_of, arrays, gradients)]",
            f"    return value[()], {gradient}",
            "\n\ndef arrays_of(inputs, check_array):",
            f"    check_names(inputs, {literal(needed)}, {literal(known)})",
            *(f"    {line}" for line in lines),
            f"    return [{', '.join(lookups[path] for path in generated.paths)}]",
        ]
    )


def _is_read(name: str, point: InputValues, generated: Generated) -> bool:
    return any(path in generated.paths for path, _ in trees.with_paths(name, point.inputs[name]))


def _opening(name: str, module: TorchModule, point: InputValues) -> str:
    """The line that takes a PyTorch module apart."""
    parameters, state = point.inputs[name], point.inputs[module.state_name]
    try:
        settings = checks.module_settings(module.assembler()(parameters | state))
    except (TypeError, RecursionError):
        refusals.refuse(f"{name} into a file, which could not tell it from another of its kind")
    arguments = f"{name!a}, inputs[{name!a}], {literal([*parameters])}, {literal(settings)}"
    return f"inputs[{name!a}], inputs[{module.state_name!a}] = opened_module({arguments})"


def _can_be_left_out(name: str, tree: trees.Tree, interface: Interface) -> bool:
    """If it is all compiled in, and leaving it out would not mean another value."""
    if any(map(is_array, trees.leaves(tree))):
        return False
    default = interface.defaults.get(name, tree)
    return _described(name, default) == _described(name, tree)


def _computed_with(generated: Generated) -> set[int]:
    """The arguments whose integers go into arithmetic, where their dtype decides what wraps."""
    sources: dict[Node, set[int]] = {}
    found = set[int]()
    for node in in_order(generated.program.roots):
        if node.op == "input":
            is_argument = node.kind == "int" and node.detail < len(generated.paths)
            sources[node] = {node.detail} if is_argument else set()
        elif node.kind == "int" and node.op != "position":
            operands = node.args[:1] if node.op == "load" else node.args
            sources[node] = set[int]().union(*(sources.get(each, ()) for each in operands))
            if node.op in ARITHMETIC:
                found |= sources[node]
    return found


def _checks(
    path: str,
    code: str,
    tree: trees.Tree,
    leaf_paths: Iterator[str],
    exact: set[str],
    interface: Interface,
) -> Iterator[str]:
    children = _children(code, tree)
    if children is None:
        path = next(leaf_paths)
        if not is_array(tree):
            yield f"check_value({path!a}, {code}, {_described(path, tree)!a})"
            return
        is_exact = interface.minds_floats if is_float(tree) else path in exact
        yield f"check_array({path!a}, {code}, {tree.dtype.name!a}, {is_exact})"
        return
    if isinstance(tree, dict):
        yield f"check_dict({path!a}, {code}, {literal([*tree])}, {interface.minds_order})"
    elif isinstance(tree, list | tuple):
        fields = f", {literal([*tree._fields])}" if hasattr(tree, "_fields") else ""
        yield f"check_sequence({path!a}, {code}, {len(tree)}{fields})"
    else:
        expected = _described(path, tree, is_node=True)
        yield f"check_node({path!a}, {code}, {type(tree).__name__!a}, {expected!a})"
    keys = [*tree] if isinstance(tree, dict) else range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from _checks(f"{path}[{key!r}]", *child, leaf_paths, exact, interface)


def _described(path: str, value: Any, is_node: bool = False) -> str:
    try:
        return checks.node_description(value) if is_node else checks.description(value)
    except (TypeError, RecursionError):
        refusals.refuse(f"{path} into a file, which could not tell it from another of its kind")


def literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not abs(value) < float("inf"):
        return f"float('{value}')"
    if isinstance(value, str):
        return ascii(str.__str__(value))  # a subclass could print as anything
    kind = next((each for each in (bool, int, float) if isinstance(value, each)), None)
    if kind is None:
        refusals.refuse(f"a dict with a key of type {type(value).__name__} into a file")
    return ascii(kind(value))


def _children(code: str, tree: trees.Tree) -> list[tuple[str, trees.Tree]] | None:
    """With the expression for each; None for a leaf."""
    if isinstance(tree, dict | list | tuple):
        pairs = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return [(f"{code}[{literal(key)}]", child) for key, child in pairs]
    if node := trees.pytree_node(tree):
        return [(f"flattened({code})[0][{at}]", child) for at, child in enumerate(node[0])]
    return None


def _lookups(code: str, tree: trees.Tree) -> list[str]:
    if (children := _children(code, tree)) is None:
        return [code]
    return [each for child in children for each in _lookups(*child)]


def _nested(code: str, tree: trees.Tree, gradients: Iterator[str]) -> str:
    if (children := _children(code, tree)) is None:
        return next(gradients) if is_float(tree) else "None"
    parts = [_nested(*child, gradients) for child in children]
    if isinstance(tree, dict):
        entries = (f"{literal(key)}: {it}" for key, it in zip(tree, parts, strict=True))
        return f"{{{', '.join(entries)}}}"
    listed = f"[{', '.join(parts)}]"
    if isinstance(tree, tuple):
        return f"type({code})._make({listed})" if hasattr(tree, "_make") else f"tuple({listed})"
    return listed if isinstance(tree, list) else f"flattened({code})[1].unflatten({listed})"
