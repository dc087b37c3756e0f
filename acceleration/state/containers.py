"""The checks of what is read of a dict, a list, a set or a NumPy array."""

import collections
from typing import Any

from gradmark.acceleration.state import kinds
from gradmark.acceleration.state.journal import WHOLE
from gradmark.acceleration.state.kinds import MISSING
from gradmark.acceleration.state.nodes import Graph, Node
from gradmark.acceleration.state.snapshot import NumPyCopy
from gradmark.acceleration.state.uses import ESCAPING, Use

MAX_ITEMS = 100_000
MAX_ARRAY_BYTES = 1 << 25
MAX_LIBRARY_OBJECTS = 64  # a library's container of more is a registry or a cache
_LAYOUT = {"shape", "ndim", "size", "dtype"}
_BUILT_IN = (*kinds.MAPPINGS, *kinds.SEQUENCES, collections.defaultdict, set, frozenset)
_TOO_LARGE = "which is too large to compare at each call: pass what it needs as an argument"


def is_subclass(value: Any) -> bool:
    return type(value) not in _BUILT_IN


def follow_mapping(graph: Graph, node: Node, use: Use) -> None:
    value, source = node.value, graph.source
    base = kinds.base_of(value, kinds.MAPPINGS)
    methods = source.constant(base)
    if _is_read_whole(node, use):
        if _begin_whole(graph, node, base, base.values(value)):
            keys = tuple(base.keys(value))
            source.fail_if(f"tuple({methods}.keys({node.variable})) != {source.constant(keys)}")
            for key in keys:
                graph.pin(key, node.path, ESCAPING)
            _check_items(graph, node, dict(base.items(value)), f"{methods}.values({node.variable})")
    elif use.takes_length:
        _check_length(graph, node)
    for key, inner in use.items.items():
        if isinstance(value, dict):
            graph.watch(value, key, node.path.to(f"[{key!r}]", inner))
        getter = f"{methods}.get({node.variable}, {source.constant(key)}, MISSING)"
        graph.child(node, ("item", key), base.get(value, key, MISSING), getter, f"[{key!r}]", inner)


def follow_sequence(graph: Graph, node: Node, use: Use) -> None:
    value = node.value
    base = kinds.base_of(value, kinds.SEQUENCES)
    if _is_read_whole(node, use) or any(type(key) is not int for key in use.items):
        if _begin_whole(graph, node, base, base.__iter__(value)):
            getter = f"{graph.source.constant(base)}.__iter__({node.variable})"
            _check_items(graph, node, dict(enumerate(base.__iter__(value))), getter)
        return
    indices: dict[Any, Use] = use.items
    if use.takes_length or any(not -len(value) <= index < len(value) for index in indices):
        _check_length(graph, node)
    for index, inner in indices.items():
        _note_place(graph, node)
        if -len(value) <= index < len(value):
            step = f"[{index}]"
            graph.child(node, ("item", index), value[index], node.variable + step, step, inner)


def follow_set(graph: Graph, node: Node) -> None:
    base = kinds.base_of(node.value, (set, frozenset))
    if _begin_whole(graph, node, base, base.__iter__(node.value)):
        graph.source.fail_if(f"{node.variable} != {graph.source.constant(frozenset(node.value))}")
        for member in node.value:
            graph.pin(member, node.path, ESCAPING)


def follow_numpy(graph: Graph, node: Node, use: Use) -> None:
    array, source = node.value, graph.source
    if node.is_whole:
        return
    if not (use.escapes or use.items or use.attributes.keys() - _LAYOUT):
        layout = source.constant((array.shape, array.dtype))
        source.fail_if(f"({node.variable}.shape, {node.variable}.dtype) != {layout}")
        return
    node.is_whole = True
    if array.dtype.hasobject:
        graph.refuse("a NumPy array of objects, whose changes cannot be seen", node.path)
    elif array.nbytes > MAX_ARRAY_BYTES:
        graph.refuse(_TOO_LARGE, node.path)
    else:
        graph.watch(array, WHOLE, node.path)
        source.fail_if(f"differs({node.variable}, {source.constant(NumPyCopy(array))})")


def _is_read_whole(node: Node, use: Use) -> bool:
    return use.escapes or bool(use.attributes) or is_subclass(node.value)


def _begin_whole(graph: Graph, node: Node, base: Any, items: Any) -> bool:
    """Whether its items are still to be checked."""
    if node.is_whole:
        return False
    node.is_whole = True
    length = base.__len__(node.value)
    is_registry = node.path.is_library_state and length > MAX_LIBRARY_OBJECTS
    if is_registry and not all(map(kinds.is_plain, items)):
        return False
    _note_place(graph, node)
    if length > MAX_ITEMS:
        graph.refuse(_TOO_LARGE, node.path)
        return False
    if not length and not is_subclass(node.value):
        graph.source.fail_if(node.variable)
        return False
    return True


def _check_items(graph: Graph, node: Node, items: dict[Any, Any], getter: str) -> None:
    source = graph.source
    if all(map(kinds.is_plain, items.values())):
        source.fail_if(f"differs(tuple({getter}), {source.constant(tuple(items.values()))})")
        return
    variables = source.variables(getter, len(items))
    for (key, item), variable in zip(items.items(), variables, strict=True):
        step = f"[{key!r}]" if kinds.is_plain(key) else "[...]"
        graph.child(node, variable, item, variable, step, ESCAPING)


def _check_length(graph: Graph, node: Node) -> None:
    _note_place(graph, node)
    graph.source.fail_if(f"len({node.variable}) != {len(node.value)}")


def _note_place(graph: Graph, node: Node) -> None:
    if isinstance(node.value, dict | list | set | collections.deque):
        graph.watch(node.value, WHOLE, node.path)
