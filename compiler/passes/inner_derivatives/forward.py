"""Forward mode. A loop carries its states' tangents as further states."""

from collections.abc import Container
from dataclasses import replace

from gradmark.compiler.arrays import control, lines, routines, tensors
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.passes.inner_derivatives import slopes
from gradmark.compiler.passes.inner_derivatives.region import Region, zeros_like

# For each operation that is linear in some arguments together, which those are.
_LINEAR_IN = {
    **dict.fromkeys(["view", "reshape", "sum", "gather", "vmap", "required"], slice(1)),
    **dict.fromkeys(["scatter_add", "scatter_set", "update_slice"], slice(2)),
    **dict.fromkeys(["stacked", "entered", "triangular_solve"], slice(1, 2)),
    **dict.fromkeys(["where", "select", "chosen"], slice(1, None)),
    "concatenate": slice(None),
}


def pushed(region: Region, tangents: Tensors) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, which take the place of the region's own, and their tangents."""
    forward = _Forward(region, tangents)
    return [*map(forward.value, region.outputs)], [*map(forward.tangent, region.outputs)]


class _Forward:
    def __init__(self, region: Region, tangents: Tensors) -> None:
        self._active = region.active
        self._values: dict[Tensor, Tensor] = {}  # of those that use a loop with more states
        self._tangents = {
            x: tensors.cast(tangent, x.dtype)
            for x, tangent in zip(region.starts, tangents, strict=True)
        }
        loops = (x for x in region.tensors if x.op in ("scan", "while"))
        self._places = {loop.args[0]: _places_of_tangents(loop, self._active) for loop in loops}
        for x in region.tensors:
            with lines.at(x.line):
                self._visit(x)

    def value(self, x: Tensor) -> Tensor:
        return self._values.get(x, x)

    def tangent(self, x: Tensor) -> Tensor:
        return self._tangents[x] if x in self._tangents else zeros_like(x)

    def _visit(self, x: Tensor) -> None:
        if x.op in ("scan", "while") and self._places[x.args[0]]:
            self._values[x] = self._with_tangents(x)
        elif any(each in self._values for each in x.args):
            self._values[x] = replace(x, args=tuple(map(self.value, x.args)))
        if x in self._active and x not in self._tangents:
            self._tangents[x] = tensors.cast(self._pushed(x, self.value(x)), x.dtype)

    def _with_tangents(self, loop: Tensor) -> Tensor:
        args = [*map(self.value, loop.args[:2])]
        for side in control.states_of(loop):
            args += map(self.value, side)
            args += [self.tangent(side[at]) for at in self._places[loop.args[0]]]
        return replace(loop, args=tuple(args))

    def _pushed(self, x: Tensor, value: Tensor) -> Tensor:
        if x.op in ("state", "final"):
            step = x.args[0] if x.op == "state" else x.args[0].args[0]
            return replace(value, detail=(self._places[step][x.detail[0]],))
        if x.op == "ruled":
            return self.tangent(x.args[1])
        if x.op in _LINEAR_IN:
            args, linear = [*value.args], _LINEAR_IN[x.op]
            args[linear] = map(self.tangent, x.args[linear])
            return replace(value, args=tuple(args))
        if x.op in ("max", "min"):
            wins, count = slopes.winners(value)
            kept = tensors.apply("where", wins, self.tangent(x.args[0]), 0)
            return tensors.apply("divide", tensors.reduce("sum", kept, x.detail), count)
        terms = self._terms(x, value)
        return sum(terms[1:], start=terms[0])

    def _terms(self, x: Tensor, value: Tensor) -> list[Tensor]:
        if x.op in OPERATIONS:
            moving = (each for each in dict.fromkeys(x.args) if each in self._active)
            return [slopes.times_slope(value, self.value(it), self.tangent(it)) for it in moving]
        assert x.op == "matrix_product"
        (a, b), terms = x.args, []
        if a in self._active:
            terms.append(routines.matrix_product(self.tangent(a), self.value(b)))
        if b in self._active:
            terms.append(routines.matrix_product(self.value(a), self.tangent(b)))
        return terms


def _places_of_tangents(loop: Tensor, active: Container[Tensor]) -> dict[int, int]:
    """For the position of each state that has a tangent, that of the tangent."""
    count = len(control.states_of(loop)[0])
    positions = sorted(control.dependent_states(loop, active))
    return {at: count + number for number, at in enumerate(positions)}
