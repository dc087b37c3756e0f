"""The calls whose callee is made of array programs: a function with a rule, and a checkpoint.

Each program is closed. All that it reads from outside is an operand of the call, since a
framework's custom rules cannot close over what is being differentiated.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from gradmark.compiler.arrays import calls, refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.walking import in_order


@dataclass(frozen=True, eq=False)
class Subprogram:
    parameters: Sequence[Tensor]
    results: Sequence[Tensor]

    def outline(self) -> Hashable:
        """It is the same for two programs that do the same."""
        ordered = in_order([*self.parameters, *self.results])
        places = {x: at for at, x in enumerate(ordered)}
        steps = [
            (x.op, x.shape, x.dtype, x.moves, _exactly(x), *(places[each] for each in x.args))
            for x in ordered
        ]
        return len(self.parameters), tuple(steps), tuple(places[x] for x in self.results)


def _exactly(x: Tensor) -> Hashable:
    return repr(x.detail) if x.op == "constant" else x.detail  # as -0.0 equals 0.0


@dataclass(frozen=True, eq=False)
class Checkpoint:
    body: Subprogram

    def outline(self) -> Hashable:
        return self.body.outline()


@dataclass(frozen=True, eq=False)
class WithRule:
    name: str  # of the user's function
    value: Subprogram  # from the operands to the results
    forward: Subprogram  # from the operands to the results and then the residuals
    backward: Subprogram  # from the residuals and a cotangent for each result, to those of `moving`
    moving: tuple[int, ...]  # the positions of the operands that get a gradient
    highest_order: int  # up to which its derivatives are right
    # From the operands and the tangents of `moving`, to those of the results that are floats.
    tangents: Subprogram | None = None

    def outline(self) -> Hashable:
        programs = self.value, self.forward, self.backward, self.tangents
        outlines = [each.outline() for each in programs if each]
        return self.name, self.moving, self.highest_order, *outlines


def parameter(shape: Sequence[Any], dtype: Any, moves: bool = True) -> Tensor:
    return Tensor("placeholder", (), tuple(shape), refusals.checked(dtype), is_variable=moves)


def parameters_for(operands: Sequence[Tensor]) -> list[Tensor]:
    return [parameter(x.shape, x.dtype, x.moves) for x in operands]


def called(callee: Checkpoint | WithRule, operands: Sequence[Tensor]) -> list[Tensor]:
    """Its results. The steps of a Python loop share one callee, so that they can be rolled up."""
    callee = calls.first_of(callee.outline(), callee)
    results = callee.body.results if isinstance(callee, Checkpoint) else callee.value.results
    if len(results) > 1:
        return calls.results_of(callee, operands, [*map(calls.like, results)])
    [only] = results
    return [Tensor("call", tuple(operands), only.shape, only.dtype, (callee, None))]


def checkpointed(body: Subprogram, operands: Sequence[Tensor]) -> list[Tensor]:
    return called(Checkpoint(replace(body, results=rolled(body.results))), operands)


def inputs_of(results: Sequence[Tensor], is_outside: Callable[[Tensor], bool]) -> list[Tensor]:
    """The tensors from outside that a part of a program reads. A constant is never one."""

    def is_input(x: Tensor) -> bool:
        return is_outside(x) and x.op not in ("constant", "captured", "iota")

    return [*filter(is_input, in_order(results, lambda x: () if is_input(x) else x.args))]


def copied(
    results: Sequence[Tensor],
    replacements: Mapping[Tensor, Tensor],
    is_skipped: Callable[[Tensor], bool] = lambda x: False,
) -> list[Tensor]:
    """A part of a program, made again from other inputs. A skipped tensor is its first operand."""

    def operands(x: Tensor) -> Sequence[Tensor]:
        if x in replacements:
            return ()
        return x.args[:1] if is_skipped(x) else x.args

    made = dict(replacements)
    for x in sorted(in_order(results, operands), key=attrgetter("serial")):
        if x not in made:
            args = tuple(made[each] for each in operands(x))
            made[x] = args[0] if is_skipped(x) else replace(x, args=args)
    return [made[x] for x in results]


def redirected(outputs: Sequence[Tensor], calls_for: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """With a call in place of each of some tensors. The calls' operands may be among those."""

    def operands(x: Tensor) -> Sequence[Tensor]:
        return calls_for.get(x, x).args

    made: dict[Tensor, Tensor] = {}
    # In the order in which they were made, so that a loop can still be rolled up.
    for x in sorted(in_order(outputs, operands), key=attrgetter("serial")):
        source = calls_for.get(x, x)
        args = tuple(made[each] for each in source.args)
        made[x] = source if source.op == "argument" else replace(source, args=args)
    return [made[x] for x in outputs]
