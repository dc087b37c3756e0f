"""Runs the `backward` of each `autograd.Function` as PyTorch does: after the loss, last first.

Only then is it known which results get a cotangent, and what the state is that a rule reads.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch

from gradmark.compiler.arrays import calls, refusals, rules, symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.torch import outlining, requirements
from gradmark.compiler.frontends.torch.custom_functions import Use, Uses


def with_rules(outputs: Sequence[Tensor], loss: Any, uses: Uses) -> dict[Tensor, Tensor]:
    """Each tensor, made again without stand-ins. `loss` is PyTorch's for the first output."""
    end_of_loss = tensors.iota(0).serial
    meanings = {x: x.args[0] for use in uses.by_node.values() for x in use.stand_ins.values()}
    if uses.recording.owns(loss) and loss.requires_grad:
        with uses.recording.holding():
            meanings |= _followed(loss, uses)
    return _rebuilt(outputs, meanings, end_of_loss)


def _followed(loss: Any, uses: Uses) -> dict[Tensor, Tensor]:
    """What each stand-in means that the gradient comes to."""
    meanings = dict[Tensor, Tensor]()
    reached = defaultdict[Any, set[int]](set)  # for each node, the results that have a cotangent
    waiting = list[tuple[int, int, Any]]()

    def reach(node: Any, result: int) -> None:
        if node is None:
            return
        if node not in reached:
            heapq.heappush(waiting, (-node._sequence_nr(), len(reached), node))
        reached[node].add(result)

    reach(loss.own_grad_fn(), loss.output_nr)
    while waiting:
        node = heapq.heappop(waiting)[-1]
        edges = node.next_functions
        if use := uses.by_node.get(node):
            used = {at: x for at, x in use.stand_ins.items() if at in reached[node]}
            placeholders = {at: rules.placeholder(x.shape, x.dtype) for at, x in used.items()}
            found = _pulled(use, uses, placeholders)
            pulled = [
                (_summed_like(found[at], x), x) for at, x in use.owners.items() if at in found
            ]
            meanings.update(zip(used.values(), _ruled(use, placeholders, pulled), strict=True))
            pairs = zip(use.tensor_positions, edges, strict=True)
            given = [edge for at, edge in pairs if at in found]
            edges = given if node is use.context else [edges[0], *given]  # the rest of a base
        for edge in edges:
            reach(*edge)
    return meanings


@calls.kept_as(outlining.with_rule)
def _ruled(
    use: Use, seeds: Mapping[int, Tensor], pulled: Sequence[tuple[Tensor, Tensor]]
) -> list[Tensor]:
    values = [use.stand_ins[at].args[0] for at in seeds]
    return rules.from_cotangents(use.name, values, [*seeds.values()], pulled)


def _pulled(use: Use, uses: Uses, placeholders: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """The cotangents that `backward` gives. Both dicts are by position."""
    recording, wants_zeros = uses.recording, uses.wants_zeros.get(use.context, True)

    def cotangent_for(at: int, kind: Any) -> Any:
        if at in placeholders:
            return recording.new(placeholders[at])
        return torch.zeros(kind[0], dtype=kind[1]) if kind and wants_zeros else None

    try:
        with torch.no_grad(), requirements.collecting() as breaches:
            returned = use.context.apply(*(cotangent_for(*each) for each in enumerate(use.kinds)))
            gradients = returned if isinstance(returned, tuple | list) else (returned,)
            found = {at: recording.read(it) for at, it in enumerate(gradients) if it is not None}
    except UnsupportedError as error:
        rules.refuse(use.name, f"as it has {error.what or error}", _a_result(use))
    if breaches:
        rules.refuse(use.name, "which tests its numbers", _a_result(use))
    if len(gradients) <= max(use.owners):
        raise RuntimeError(f"{use.name}.backward returns too few gradients")
    return found


def _a_result(use: Use) -> Tensor:
    """It has the line that called `apply`."""
    return next(iter(use.stand_ins.values()))


def _summed_like(cotangent: Tensor, x: Tensor) -> Tensor:
    """Autograd sums a gradient over the axes along which its argument could be broadcast."""
    extra = cotangent.ndim - x.ndim
    if extra >= 0 and not symbolic.shapes_agree(cotangent.shape, x.shape):
        ones = [extra + at for at, length in enumerate(x.shape) if symbolic.agree(length, 1)]
        cotangent = tensors.reduce("sum", cotangent, [*range(extra), *ones]).reshape(x.shape)
    return tensors.cast(cotangent, x.dtype)


def _rebuilt(
    outputs: Sequence[Tensor], meanings: Mapping[Tensor, Tensor], end_of_loss: int
) -> dict[Tensor, Tensor]:
    """All is made again in its order, with each rule at its `apply`, so that a loop can roll up."""
    made = dict[Tensor, Tensor]()
    early = dict[Tensor, Tensor]()  # the rules, and whatever they read that the loss made later

    def operands(x: Tensor) -> Sequence[Tensor]:
        if x in made or x in early:
            return ()
        return x.args[:1] if x in meanings else x.args  # a rule needs only a result's value

    def latest(x: Tensor) -> Tensor:
        return made[x] if x in made else early[x]

    def copied(x: Tensor) -> Tensor:
        if x.op == "placeholder":
            refusals.refuse("a custom rule that reads the cotangent of another", x.line)
        return x if x.op == "argument" else replace(x, args=tuple(map(latest, x.args)))

    needed = in_order([*outputs, *meanings.values()])
    for x in sorted((it for it in needed if it.serial < end_of_loss), key=attrgetter("serial")):
        if x not in meanings:
            made[x] = copied(x)
            continue
        for each in sorted(in_order([meanings[x]], operands), key=attrgetter("serial")):
            if each not in made and each not in early:
                early[each] = latest(each.args[0]) if each in meanings else copied(each)
        made[x] = latest(meanings[x])
    return made
