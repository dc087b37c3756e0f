"""The part of an array program that one derivative passes through."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gradmark.compiler.arrays import control, refusals, tensors
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor, carriers, next_serial
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.passes.differentiation.rules import RULES


@dataclass(frozen=True)
class Region:
    starts: Tensors  # what the derivative is for
    outputs: Tensors
    tensors: Tensors  # those that the function has made, in order
    active: set[Tensor]  # those whose derivative is not zero


def traced(f: Callable[[Tensors], Tensors], primals: Tensors) -> Region:
    """Whatever is older than this call is a constant of the derivative."""
    if any(x.kind != "float" for x in primals):
        refusals.refuse("a derivative for integers")
    since = next_serial()

    def is_new(x: Tensor) -> bool:
        return x.serial > since

    starts = [*map(alias, primals)]
    # A custom rule is attached only to what is known to need a gradient.
    variables = [replace(x, is_variable=True) for x in starts]
    results = f(variables)
    made = rebuilt(ordered(results, is_new), dict(zip(variables, starts, strict=True)))
    outputs = [made.get(y, y) for y in results]
    inside = ordered(outputs, is_new)
    active = control.dependents(inside, starts, _carriers)
    if any(each.moves for x in inside for each in x.args if not is_new(each)):
        _refuse_rules(inside, active)
    return Region(starts, outputs, inside, active)


def alias(x: Tensor) -> Tensor:
    """The same numbers, in a tensor that nothing else uses."""
    return tensors.view(x, x.shape, [(axis, 0, 1) for axis in range(x.ndim)])


def _carriers(x: Tensor) -> Tensors:
    is_flat = x.op in OPERATIONS and x.op not in (*RULES, "ruled", "to_float")
    return () if is_flat or x.kind != "float" else carriers(x)


def _refuse_rules(inside: Tensors, active: set[Tensor]) -> None:
    """A rule's coefficients have no gradient, so a second derivative of it would be wrong."""
    for x in inside:
        if x.op == "ruled" and x in active:
            what = "a second derivative of a custom rule, which solves and xlogy have too"
            refusals.refuse(what, x.line)


def ordered(roots: Tensors, is_inside: Callable[[Tensor], bool]) -> list[Tensor]:
    """Each after its arguments, and each loop after all that it stacks."""
    stacked = defaultdict[Tensor, list[Tensor]](list)

    def operands(x: Tensor) -> Sequence[Tensor]:
        return [*filter(is_inside, (*x.args, *stacked.get(x, ())))]

    inside = [*filter(is_inside, roots)]
    for x in in_order(inside, operands):
        if x.op == "stacked":
            stacked[x.args[0]].append(x.args[1])
    return in_order(inside, operands)


def rebuilt(inside: Tensors, replacements: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """What takes the place of each that depends on a replaced one."""
    made = dict(replacements)
    for x in inside:
        if x not in made and any(each in made for each in x.args):
            made[x] = replace(x, args=tuple(made.get(each, each) for each in x.args))
    return made


def zeros_like(x: Tensor) -> Tensor:
    return tensors.broadcast_to(tensors.cast(0, x.dtype), x.shape)
