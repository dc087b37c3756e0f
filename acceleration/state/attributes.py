"""The checks of what is read of an instance, a class or a module."""

from typing import Any

from gradmark.acceleration.state import kinds, origins
from gradmark.acceleration.state.journal import entry
from gradmark.acceleration.state.kinds import Kind, kind_of
from gradmark.acceleration.state.nodes import Graph, Node, Path
from gradmark.acceleration.state.origins import Origin
from gradmark.acceleration.state.uses import ESCAPING, Use

_OF_EVERY_CLASS = {"_abc_impl", "_is_protocol"}


def follow_instance(graph: Graph, node: Node, use: Use) -> None:
    """Its own attributes. Those of its class are checked once for all instances."""
    value, source = node.value, graph.source
    namespace, members = kinds.namespace_of(value), kinds.members_of(type(value))
    wanted = _wanted(use, [*(namespace or ()), *members])
    for name in sorted(wanted.keys() & members.keys()):
        getter = f"content({source.constant(members[name].__get__)}, {node.variable})"
        graph.watch(value, name, node.path.to(f".{name}", wanted[name]))
        graph.child(node, name, entry(value, name), getter, f".{name}", wanted.pop(name))
    if namespace is None or not (wanted or use.is_open):
        return
    variable = _namespace_variable(graph, node)
    if use.is_open:
        source.fail_if(f"len({variable}) != {len(namespace)}")
    node.absent |= wanted.keys() - namespace.keys()
    _follow_entries(graph, node, namespace, wanted)


def follow_extras(graph: Graph, node: Node, use: Use) -> None:
    """Attributes that were set on a function or an array, as few have."""
    namespace = kinds.namespace_of(node.value) or {}
    if wanted := {name: inner for name, inner in use.attributes.items() if name in namespace}:
        _namespace_variable(graph, node)
        _follow_entries(graph, node, namespace, wanted)


def follow_module(graph: Graph, node: Node, use: Use) -> None:
    namespace = vars(node.value)
    is_users = origins.of_namespace(namespace) is Origin.USER
    node.path = node.path._replace(is_library_state=not is_users)
    node.namespace = graph.source.constant(namespace)
    if node.value.__name__ == "numpy.random":  # whose functions the profile hook does not see
        graph.pin(node.value.random_sample.__self__, node.path, ESCAPING)
        if "seed" in use.attributes:
            graph.refuse("and seeds that generator, which a kernel would not do", node.path)
    wanted = _wanted(use, [name for name in namespace if is_users and not _is_special(name)])
    if is_users:
        node.absent |= wanted.keys() - namespace.keys()
    _follow_entries(graph, node, namespace, wanted)


def follow_globals(graph: Graph, namespace: dict[str, Any], uses: Use, path: Path) -> None:
    node = Node(namespace, graph.source.constant(namespace), path)
    node.namespace = node.variable
    _follow_entries(graph, node, namespace, uses.attributes)
    if not path.is_library_state:  # a new global would hide a builtin
        for name in uses.attributes.keys() - namespace.keys():
            graph.source.fail_if(f"{graph.source.constant(name)} in {node.variable}")


def follow_class(graph: Graph, node: Node, mentioned: Use, is_open: bool) -> None:
    """`mentioned` has every attribute that any code read, since instances come and go."""
    cls, source = node.value, graph.source
    origin = origins.of_class(cls)
    if not origin.is_followed or kinds.is_native(cls):
        return
    node.path = Path(cls.__name__, node.path.line, origin is not Origin.USER)
    namespace = vars(cls)
    if node.namespace is None:
        node.namespace = source.constant(namespace)
        absent = source.constant(frozenset(mentioned.attributes.keys() - namespace.keys()))
        has_grown = f"len({node.namespace}) != {len(namespace)}"
        source.fail_if(f"{has_grown} and not {absent}.isdisjoint({node.namespace})")
    wanted = {name: inner for name, inner in mentioned.attributes.items() if name in namespace}
    if is_open:
        wanted |= {name: ESCAPING for name, each in namespace.items() if _is_setting(name, each)}
    _follow_entries(graph, node, namespace, wanted, holder=cls)


def _wanted(use: Use, all_names: list[str]) -> dict[str, Use]:
    wanted = dict(use.attributes)
    if use.items:  # `.get("key")` is read as an item
        wanted.setdefault("get", ESCAPING)
    if use.is_open:
        wanted |= dict.fromkeys(all_names, ESCAPING)
    return wanted


def _namespace_variable(graph: Graph, node: Node) -> str:
    if node.namespace is None:
        if kinds.intercepts_attributes(node.value):
            node.namespace = graph.source.variable(f"namespace_of({node.variable})")
        else:
            node.namespace = graph.source.variable(f"{node.variable}.__dict__")
    return node.namespace


def _follow_entries(
    graph: Graph, node: Node, namespace: Any, wanted: dict[str, Use], holder: Any = None
) -> None:
    for name, use in wanted.items():
        graph.watch(namespace if holder is None else holder, name, node.path.to(f".{name}", use))
        if name in namespace:
            getter = f"{node.namespace}[{graph.source.constant(name)}]"
            graph.child(node, name, namespace[name], getter, f".{name}", use)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_setting(name: str, value: Any) -> bool:
    is_code = kind_of(value) in (Kind.FUNCTION, Kind.BUNDLE, Kind.NATIVE)
    return not (is_code or _is_special(name) or name in _OF_EVERY_CLASS)
