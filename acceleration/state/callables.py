"""The checks of what is read of a function, and of what wrappers hold."""

import gc
import operator
from collections.abc import Iterator
from types import BuiltinMethodType, MethodWrapperType
from typing import Any

from gradmark.acceleration.state import kinds, origins
from gradmark.acceleration.state.kinds import Kind, kind_of
from gradmark.acceleration.state.nodes import Graph, Node
from gradmark.acceleration.state.origins import Origin
from gradmark.acceleration.state.recording import Recording
from gradmark.acceleration.state.uses import ESCAPING, Use

MAX_WRAPPER_DEPTH = 5
MAX_WRAPPER_WIDTH = 32
_NOT_INSTANCES = ("module", "PyCapsule", "pybind11_detail_")  # what C functions are bound to
_CELL_CONTENTS = operator.attrgetter("cell_contents")
_UNREAD = Use()  # by this code; any other that is given the value says what it reads


def follow_function(graph: Graph, node: Node, recording: Recording) -> None:
    function, source = node.value, graph.source
    ran = recording.of(function)
    if ran is None:
        if not origins.of_namespace(function.__globals__).is_followed:
            follow_wrapper(graph, node)
        return
    is_users = ran.origin is Origin.USER
    node.path = node.path._replace(is_library_state=not is_users)
    if is_users:
        source.fail_if(f"{node.variable}.__code__ is not {source.constant(ran.code)}")
        source.fail_if(f"{node.variable}.__globals__ is not {source.constant(ran.namespace)}")
    for name in ("__defaults__", "__kwdefaults__"):
        defaults = getattr(function, name)
        if defaults and (is_users or not kinds.is_plain(defaults)):
            graph.child(node, name, defaults, f"{node.variable}.{name}", f".{name}", ESCAPING)
    cells = zip(ran.code.co_freevars, function.__closure__ or (), strict=True)
    for position, (name, cell) in enumerate(cells):
        use = ran.reading.given.get(name, _UNREAD)
        path = node.path._replace(label="").to(name, use)
        value = kinds.content(_CELL_CONTENTS, cell)
        getter = f"{node.variable}.__closure__[{position}]"
        if value is kinds.MISSING:
            getter = f"content({source.constant(_CELL_CONTENTS)}, {getter})"
        else:
            getter += ".cell_contents"
        graph.watch(cell, "cell_contents", path)
        graph.follow(graph.add(value, getter, path), use)


def follow_bundle(graph: Graph, node: Node, recording: Recording) -> None:
    for name in kinds.BUNDLES[kinds.base_of(node.value, kinds.BUNDLES)]:
        step = "" if name in ("__self__", "__func__") else f".{name}"
        value = getattr(node.value, name)
        use = _UNREAD if name == "__self__" and _names_self(node.value, recording) else ESCAPING
        graph.child(node, name, value, f"{node.variable}.{name}", step, use)


def _names_self(method: Any, recording: Recording) -> bool:
    """If so, its own code tells what is read of the instance. One with `*args` does not."""
    ran = kind_of(method.__func__) is Kind.FUNCTION and recording.of(method.__func__)
    return bool(ran and ran.code.co_argcount)


def follow_native(graph: Graph, node: Node, recording: Recording) -> None:
    value = node.value
    if type(value) in (BuiltinMethodType, MethodWrapperType):
        if not type(value.__self__).__name__.startswith(_NOT_INSTANCES):
            graph.pin(value.__self__, node.path, ESCAPING)
        return
    wrapped = (kinds.namespace_of(value) or {}).get("__wrapped__")
    for held in _held([wrapped], MAX_WRAPPER_DEPTH):
        graph.pin(held, node.path, ESCAPING)
        if kind_of(held) is not Kind.FUNCTION or not recording.of(held):
            graph.has_skipped_code = True


def follow_memo(graph: Graph, node: Node, recording: Recording) -> None:
    """The user's cached results may be mutable, and the cache may be cleared."""
    wrapped = node.value.__wrapped__
    is_function = kind_of(wrapped) is Kind.FUNCTION
    if is_function and origins.of_namespace(wrapped.__globals__) is not Origin.USER:
        return
    follow_native(graph, node, recording)
    path = node.path._replace(is_library_state=True)
    for part in gc.get_referents(node.value):  # the cache has no public view
        if type(part) is not dict:
            graph.pin(part, path, ESCAPING)
        elif part is not vars(node.value):
            graph.pin(part, path, Use(items=dict.fromkeys(part, ESCAPING)))


def follow_wrapper(graph: Graph, node: Node) -> None:
    """A framework's wrapper, such as that of `jax.vmap`, never changes what it holds."""
    for held in _held(_inside(node.value), MAX_WRAPPER_DEPTH):
        graph.pin(held, node.path, ESCAPING)


def _held(values: list[Any], depth: int) -> Iterator[Any]:
    """What is not the machinery's own among them, or within them."""
    for value in values:
        kind = kind_of(value)
        if kind is Kind.FUNCTION:
            is_followed = origins.of_namespace(value.__globals__).is_followed
        else:
            is_followed = kind is Kind.INSTANCE and origins.of_class(type(value)).is_followed
        if is_followed or kind is Kind.BUNDLE:
            yield value
        elif depth:
            yield from _held(_inside(value), depth - 1)


def _inside(value: Any) -> list[Any]:
    kind, namespace = kind_of(value), kinds.namespace_of(value) or {}
    if kind is Kind.FUNCTION:
        return [kinds.content(_CELL_CONTENTS, cell) for cell in value.__closure__ or ()]
    if kind is Kind.NATIVE:
        return [namespace.get("__wrapped__")]
    if kind is Kind.INSTANCE and callable(value):
        return [*namespace.values()]
    if type(value) in (list, tuple) and len(value) <= MAX_WRAPPER_WIDTH:
        return [*value]
    return []
