"""Follows what the code that ran may have read, from the function and its arguments."""

import gc
import os
import sys
import weakref
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

from gradmark.acceleration.state import attributes, callables, containers, kinds, origins
from gradmark.acceleration.state.journal import WHOLE
from gradmark.acceleration.state.kinds import MISSING, Kind, kind_of
from gradmark.acceleration.state.nodes import Graph, Node, Path
from gradmark.acceleration.state.origins import Origin
from gradmark.acceleration.state.recording import Ran, Recording
from gradmark.acceleration.state.uses import ESCAPING, OPEN, Use

MAX_CHECKS = 20_000


def walk(recording: Recording, f: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
    walker = _Walker(recording)
    walker.follow_call(f, args, kwargs)
    for origin in (Origin.USER, Origin.LIBRARY):  # the stricter one first
        walker.follow_globals(origin)
    walker.follow_lost_closures()
    return walker.graph


class _Walker:
    def __init__(self, recording: Recording) -> None:
        self.graph = Graph(recording)
        self._recording = recording
        self._loose = Use(is_open=recording.is_anything_open)
        self._mentioned = Use()
        for ran in recording.ran.values():
            reading = ran.reading
            self._loose.add_attributes(reading.loose)
            for use in (reading.loose, *reading.given.values(), *reading.globals.values()):
                self._mentioned.add_attributes(use)
            for name in (ran.code.co_name, "__call__"):  # an operator calls it without naming it
                self._mentioned.attribute(name, None).escapes = True

    def follow_call(self, f: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        graph, source = self.graph, self.graph.source
        users = (ran for ran in self._recording.ran.values() if ran.origin is Origin.USER)
        line = next((ran.line for ran in users), None)
        graph.pin(f, Path("self", line), ESCAPING)
        source.fail_if(f"tuple(kwargs) != {source.constant(tuple(kwargs))}")
        labels = [*(f"argument {position}" for position in range(len(args))), *kwargs]
        variables = source.variables("args", len(args))
        variables += source.variables("kwargs.values()", len(kwargs))
        values = [*args, *kwargs.values()]
        for value, variable, label in zip(values, variables, labels, strict=True):
            graph.follow(graph.add(value, variable, Path(label, line)), ESCAPING)
        for key in self._recording.environment:
            getter = f"{source.constant(os.environ)}.get({source.constant(key)})"
            graph.add(os.environ.get(key), getter, Path(key, line))
        self._drain()

    def follow_globals(self, origin: Origin) -> None:
        namespaces: dict[int, tuple[Ran, Use]] = {}
        for ran in self._recording.ran.values():
            if ran.origin is origin:
                _, uses = namespaces.setdefault(id(ran.namespace), (ran, Use()))
                uses.add_attributes(Use(attributes=ran.reading.globals))
                for name in _imported(ran):
                    self.graph.pin(sys.modules[name], Path(name, ran.line), ESCAPING)
        for ran, uses in namespaces.values():
            path = Path("", ran.line, is_library_state=origin is Origin.LIBRARY)
            attributes.follow_globals(self.graph, ran.namespace, uses, path)
        self._drain()

    def follow_lost_closures(self) -> None:
        """Those that ran, were not made by the call, and are held where no path leads."""
        values = [node.value for node in self.graph.nodes.values()]
        found = {id(value.__code__) for value in values if type(value) is FunctionType}
        for ran in self._recording.ran.values():
            found |= {id(inner) for inner in ran.code.co_consts if type(inner) is CodeType}
        for ran in self._recording.ran.values():
            has_cells = {*ran.code.co_freevars} - {"__class__"}
            if ran.origin is Origin.USER and has_cells and id(ran.code) not in found:
                path = Path(ran.code.co_name, ran.line)
                if _is_frozen(ran.namespace):
                    self.graph.refuse("a closure that gc.freeze() has hidden", path)
                for holder in gc.get_referrers(ran.code):
                    if type(holder) is FunctionType:
                        self.graph.pin(holder, path, ESCAPING)
        self._drain()

    def _drain(self) -> None:
        graph = self.graph
        while graph.waiting:
            node, use = graph.waiting.popleft()
            if len(graph.source) > MAX_CHECKS:
                graph.refuse("among more objects than can be compared at each call", node.path)
                return
            self._follow(node, use)

    def _follow(self, node: Node, use: Use) -> None:
        graph, kind = self.graph, kind_of(node.value)
        if kind in (Kind.MAPPING, Kind.SEQUENCE, Kind.SET, Kind.NUMPY):
            self._follow_container(node, use)
            return
        if use.escapes:
            graph.follow(node, self._loose)
        match kind:
            case Kind.INSTANCE:
                self._follow_instance(node, use)
            case Kind.MODULE:
                attributes.follow_module(graph, node, use)
            case Kind.CLASS:
                attributes.follow_class(graph, node, self._mentioned, use.is_open)
                for other in (*node.value.__bases__, type(node.value)):
                    self._follow_class(other, node, use)
            case Kind.FUNCTION | Kind.ARRAY:
                attributes.follow_extras(graph, node, use)
        if not node.is_whole:
            node.is_whole = True
            self._follow_once(node)

    def _follow_container(self, node: Node, use: Use) -> None:
        match kind_of(node.value):
            case Kind.MAPPING:
                containers.follow_mapping(self.graph, node, use)
            case Kind.SEQUENCE:
                containers.follow_sequence(self.graph, node, use)
            case Kind.SET:
                containers.follow_set(self.graph, node)
            case Kind.NUMPY:
                containers.follow_numpy(self.graph, node, use)
                return
        if containers.is_subclass(node.value):
            if use.escapes:
                self.graph.follow(node, self._loose)
            self._follow_instance(node, use)

    def _follow_instance(self, node: Node, use: Use) -> None:
        attributes.follow_instance(self.graph, node, use)
        self._follow_class(type(node.value), node, use)

    def _follow_class(self, cls: type, node: Node, use: Use) -> None:
        if origins.of_class(cls).is_followed:
            self.graph.pin(cls, node.path, OPEN if use.is_open else ESCAPING)

    def _follow_once(self, node: Node) -> None:
        """What does not depend on how the object is used."""
        graph, value = self.graph, node.value
        match kind_of(value):
            case Kind.FUNCTION:
                callables.follow_function(graph, node, self._recording)
            case Kind.BUNDLE:
                callables.follow_bundle(graph, node, self._recording)
            case Kind.NATIVE:
                callables.follow_native(graph, node, self._recording)
            case Kind.MEMO:
                callables.follow_memo(graph, node, self._recording)
            case Kind.INSTANCE if kinds.is_pytree(value) or _is_of_numpy(value):
                graph.follow(node, OPEN)
            case Kind.INSTANCE if origins.of_class(type(value)) is Origin.MACHINERY:
                callables.follow_wrapper(graph, node)
            case Kind.REFERENCE if isinstance(value, weakref.ref):
                graph.child(node, WHOLE, value(), f"{node.variable}()", "()", ESCAPING)
            case Kind.REFERENCE:
                getter = f"{node.variable}.get(MISSING)"
                graph.child(node, WHOLE, value.get(MISSING), getter, ".get()", ESCAPING)
            case Kind.GENERATOR:
                graph.watch(value, WHOLE, node.path)
            case Kind.ITERATOR:
                graph.refuse("an iterator, which gives something else at each call", node.path)
            case Kind.OPAQUE if not node.path.is_library_state:
                graph.refuse(f"a {type(value).__name__}, whose changes cannot be seen", node.path)


def _is_frozen(namespace: object) -> bool:
    """Then so may its functions be, and the collector finds no frozen referrer."""
    return gc.get_freeze_count() > 0 and not any(it is namespace for it in gc.get_objects())


def _imported(ran: Ran) -> set[str]:
    """`import a.b` binds `a`, and an import may be relative."""
    package = ran.namespace.get("__package__")
    names = {package, *(f"{package}.{name}" for name in ran.reading.imports)} if package else set()
    for name in ran.reading.imports:
        names |= {name, name.partition(".")[0]}
    return names & sys.modules.keys() if ran.reading.imports else set()


def _is_of_numpy(value: Any) -> bool:
    """Such as a polynomial, whose methods are not recorded."""
    return str(type(value).__module__).partition(".")[0] == "numpy"
