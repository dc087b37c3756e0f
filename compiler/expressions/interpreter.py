"""What a graph means, in NumPy and in float64. It forms every node whole, so it is for tests."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import libraries
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS, identity
from gradmark.compiler.arrays.sizes import Shape, traced
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph
from gradmark.compiler.expressions.graph import Node

_NUMPY = libraries.NumPy()
_DTYPES = {"bool": np.bool_, "int": np.int64, "float": np.float64}
_UNWRITTEN = {"bool": True, "int": -(2**62), "float": np.nan}


def interpret(roots: Sequence[Node], arrays: Sequence[Any]) -> list[Any]:
    """At the lengths that were traced."""
    with np.errstate(all="ignore"):
        frame = _Frame(arrays)
        return [frame.value(each) for each in roots]


class _Frame:
    """The values in one step of a loop. Each has a NumPy axis for each of its free axes."""

    def __init__(
        self, inputs: Sequence[Any], outer: "_Frame | None" = None, step: Node | None = None
    ) -> None:
        self._inputs, self._outer, self._step = inputs, outer, step
        self.values: dict[Node, Any] = {}

    def value(self, root: Node) -> Any:
        for node in in_order([root], self._operands):
            if node not in self.values:
                self.values[node] = self._evaluated(node)
        return self.values[root]

    def _is_from_outside(self, node: Node) -> bool:
        return self._outer is not None and self._step not in node.scope

    def _operands(self, node: Node) -> Sequence[Node]:
        is_lazy = node.op in graph.ARRAYS or node.op in control.LOOPS
        return () if is_lazy or node in self.values or self._is_from_outside(node) else node.args

    def _over(self, node: Node, axes: frozenset[Node]) -> Any:
        shape = [traced(it.length) if it in node.free else 1 for it in _ordered(axes)]
        return np.broadcast_to(np.reshape(self.value(node), shape), _lengths(_ordered(axes)))

    def _evaluated(self, node: Node) -> Any:
        if self._outer and self._is_from_outside(node):
            return self._outer.value(node)
        if node.op in graph.ARRAYS:
            return self._array(node)
        if node.op in control.LOOPS:
            return [*self._frames(control.Loop.of(node))]
        if node.op == "constant":
            return traced(node.detail)
        if node.op == "axis":
            return np.arange(traced(node.length))
        if node.op == "input":
            return np.asarray(self._inputs[node.detail], _DTYPES[node.kind])
        if node.op == "load":
            return self.value(node.args[0]).ravel()[self._positions(node)]
        if node.op == "entered":
            return self.value(node.args[1])
        args = [self._over(each, node.space) for each in node.args]
        if node.op in REDUCTIONS:
            combine: Any = OPERATIONS[REDUCTIONS[node.op]].evaluate
            axis = _ordered(node.space).index(node.detail)
            return combine.reduce(args[0], axis, initial=identity(node.op, node.kind))
        return OPERATIONS[node.op].evaluate(*args)

    def _positions(self, access: Node) -> Any:
        flat = np.zeros(_lengths(_ordered(access.free)), np.int64)
        for length, index in zip(access.detail, access.args[1:], strict=True):
            flat = flat * traced(length) + self._over(index, access.free)
        if np.any(flat < 0):
            raise AssertionError("a position lies before its array")
        return flat

    def _array(self, node: Node) -> Any:
        shape = _sizes(node.shape)
        if node.op == "final":
            return self.value(node.args[0])[-1].values[control.state_of(node)]
        if node.op in graph.ROUTINES:
            return _routine(node, *map(self.value, node.args))
        array: Any
        if node.op == "table":
            _, is_covered = node.detail
            array = np.full(shape, _UNWRITTEN[node.kind] if is_covered else 0, _DTYPES[node.kind])
        elif node.op == "history":
            rows = max(0, int(self.value(node.args[0])))
            array = np.full((rows, *shape), _UNWRITTEN[node.kind])
        else:
            array = self.value(node.args[0]).copy()
        for write in control.writes_of(node):
            self.write(write, array.reshape(-1))
        return array

    def write(self, write: Node, array: Any) -> None:
        if write.op == "each_step":
            loop, inner = write.args
            for frame in self.value(loop)[:-1]:
                self._within(frame, loop).write(inner, array)
            return
        positions, values = self._positions(write), self._over(write.args[0], write.free)
        if write.op == "overwrite":
            array[positions.ravel()] = values.ravel()
        else:
            np.add.at(array, positions.ravel(), values.ravel())

    def _within(self, frame: "_Frame", loop: Node) -> "_Frame":
        """That step as it is seen from here, for a loop may lie further out than its writes do."""
        if frame._outer is self:
            return frame
        own = control.Loop.of(loop)
        copy = _Frame(self._inputs, self, own.step)
        copy.values = {it: frame.values[it] for it in [own.step, *own.states]}
        return copy

    def _frames(self, loop: control.Loop) -> Iterator["_Frame"]:
        """One for each step, and a last one that holds the final states."""
        states = {state: self.value(it.first) for state, it in loop.states.items()}
        count = int(self.value(loop.limit)) if loop.op == "scan" else math.inf
        taken = 0
        while True:
            frame = _Frame(self._inputs, self, loop.step)
            frame.values = {loop.step: count - 1 - taken if loop.counts_down else taken, **states}
            yield frame
            if taken >= count or (loop.op == "while" and not frame.value(loop.limit)):
                return
            states = {state: frame.value(it.next) for state, it in loop.states.items()}
            taken += 1


def _ordered(axes: frozenset[Node]) -> list[Node]:
    return sorted(axes, key=id)


def _lengths(axes: Sequence[Node]) -> list[int]:
    return [traced(axis.length) for axis in axes]


def _sizes(shape: Shape) -> list[int]:
    return [*map(traced, shape)]


def _routine(node: Node, *arrays: Any) -> Any:
    shape, *settings = node.detail
    *batch, m, n = _sizes(shape)
    if node.op == "matrix_product":
        inner, is_a_transposed, is_b_transposed = settings
        a = _matrices(arrays[0], batch, m, traced(inner), is_a_transposed)
        return a @ _matrices(arrays[1], batch, traced(inner), n, is_b_transposed)
    if node.op == "triangular_solve":
        is_lower, has_unit_diagonal, is_transposed = settings
        a, b = _matrices(arrays[0], batch, m, m, is_transposed), arrays[1].reshape(*batch, m, n)
        return _NUMPY.triangular_solve(a, b, is_lower != is_transposed, has_unit_diagonal)
    factorise = _NUMPY.cholesky if node.op == "cholesky" else _NUMPY.lu
    return factorise(arrays[0].reshape(*batch, n, n))


def _matrices(array: Any, batch: Sequence[int], rows: int, columns: int, is_turned: bool) -> Any:
    if is_turned:
        return array.reshape(*batch, columns, rows).mT
    return array.reshape(*batch, rows, columns)
