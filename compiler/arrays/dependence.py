"""What a new tensor depends on, from what its arguments do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradmark.compiler.arrays.tensors import Tensor

_NOTHING: frozenset[Any] = frozenset()
_THE_VARIABLES: frozenset[Any] = frozenset(["variables"])
_LOOPS = ("scan", "while")
# For the operations that do not pass a gradient to all their arguments, those to which they do.
_CARRIERS = {
    **dict.fromkeys(["stop_gradient", "cholesky", "lu"], slice(0)),
    **dict.fromkeys(["ruled", "triangular_solve"], slice(1, None)),
}


def closed_steps(x: "Tensor") -> tuple["Tensor", ...]:
    """The steps or the row that its arguments may change with, although it does not."""
    if x.op in _LOOPS:
        return x.args[:1]
    if x.op in ("cond", "vmap"):
        return x.args[1:]
    if x.op in ("stacked", "chosen"):
        return closed_steps(x.args[0])
    return ()


def open_steps(x: "Tensor") -> frozenset["Tensor"]:
    """The `step` of each loop or branch, and the `row` of each vmap, that it changes with."""
    if x.op in ("step", "row"):
        return frozenset([x])
    return _still_open(x, [each.open_steps for each in x.args])


def sources(x: "Tensor") -> frozenset[Any]:
    """Where its gradient goes: to the variables, and to the states of the loops with these steps.

    What a loop will put into its states is not known while its body is traced.
    """
    if x.dtype.kind != "f" and x.op not in _LOOPS:
        return _NOTHING
    if x.is_variable:
        return _THE_VARIABLES
    if x.op == "state":
        return frozenset(x.args)
    carriers = x.args[_CARRIERS[x.op]] if x.op in _CARRIERS else x.args
    return _still_open(x, [each.sources for each in carriers])


def _still_open(x: "Tensor", sets: Sequence[frozenset[Any]]) -> frozenset[Any]:
    """Their union, less the steps that x closes. Most tensors can share an argument's set."""
    found = _NOTHING
    for each in sets:
        if not each <= found:
            found = found | each if found else each
    if found and (closed := closed_steps(x)):
        return found.difference(closed)
    return found
