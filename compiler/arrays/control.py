"""Loops and branches.

A body is traced once, on tensors that stand for any step: its `step`, which counts from zero, and
a `state` for each array that it carries. It reads the step's row of an array as `x[step]`, and may
use any tensor from outside.

    step                                  a number, which stands for its loop
    state    (step,)                      `detail` is its position among the loop's states
    entered  (step, x)                    x, for work that must not be done unless the step is taken
    scan     (step, count, *first, *next) the states before the first step, and after each
    while    (step, test, *first, *next)  the test comes before each step
    final    (loop,)                      the state at the position `detail`, after the last step
    stacked  (scan, y)                    a row of y for each step, and zeros in any further rows
    cond     (index, *steps)              a step for each branch, of which one is taken
    chosen   (cond, *ys)                  the y of the branch that was taken

A scan's `detail` is its length, which its count never exceeds. A tensor's `open_steps` tell which
bodies it lies in.
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from operator import attrgetter
from typing import Any

from gradmark.compiler.arrays import dtypes, leniency, symbolic, tensors, updates
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import as_tensor, cast

MAX_WRITTEN_OUT = 8  # steps of a running sum or product; more make a scan

Tensors = Sequence[Tensor]


def scan(
    body: Callable[[Tensor, Tensors], tuple[Sequence[Any], Sequence[Any]]],
    first: Tensors,
    length: Any,
    count: Tensor | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """The final states, and the stacked results. `body(step, states)` gives both for one step.

    It takes `length` steps. With a `count`, it takes that many, which must be no more.
    """
    step, states = _opened(first)
    following, results = body(step, states)
    steps = cast(length if count is None else count, dtypes.INT64)
    args = step, steps, *first, *_like(following, first)
    loop = Tensor("scan", args, (), dtypes.INT64, (length,))
    rows = map(as_tensor, results)
    stacked = [Tensor("stacked", (loop, y), (length, *y.shape), y.dtype) for y in rows]
    return _finals(loop, first), stacked


def while_loop(
    test: Callable[[Tensor, Tensors], Any],
    body: Callable[[Tensor, Tensors], Sequence[Any]],
    first: Tensors,
) -> list[Tensor]:
    """The final states. Both functions are given the step and the states."""
    step, states = _opened(first)
    goes_on = cast(test(step, states), dtypes.BOOL).reshape(())
    following = _like(body(step, states), first)
    return _finals(Tensor("while", (step, goes_on, *first, *following), (), dtypes.INT64), first)


def cond(
    index: Tensor, branches: Sequence[Callable[[Tensors], Sequence[Any]]], operands: Tensors
) -> list[Tensor]:
    """The results of the branch at the index, which must be in range."""
    steps = [Tensor("step", (), (), dtypes.INT64) for _ in branches]
    results = [
        [*map(as_tensor, branch([entered(step, x) for x in operands]))]
        for step, branch in zip(steps, branches, strict=True)
    ]
    choice = Tensor("cond", (cast(index, dtypes.INT64), *steps), (), dtypes.INT64)
    joined = _chosen if leniency.is_on() else _after_a_branch
    return [joined(choice, ys) for ys in zip(*results, strict=True)]


def _chosen(choice: Tensor, ys: Tensors) -> Tensor:
    return Tensor("chosen", (choice, *_like(ys, [ys[0]] * len(ys))), ys[0].shape, ys[0].dtype)


def _after_a_branch(choice: Tensor, ys: Tensors) -> Tensor:
    """If the branches only update slices of one array, it is the slices that are chosen.

    A loop can then change that array in place.
    """
    index, *steps = choice.args
    origins, chains = zip(*map(updates.origin_of, ys), strict=True)
    is_one_array = all(
        origin.op == "entered" and origin.args[0] is step and origin.args[1] is origins[0].args[1]
        for origin, step in zip(origins, steps, strict=True)
    )
    if not is_one_array or math.prod(map(symbolic.value_of, ys[0].shape)) <= updates.MAX_COPIED:
        return _chosen(choice, ys)

    def if_taken(number: int, y: Tensor) -> Tensor:
        zeros = tensors.broadcast_to(cast(0, y.dtype), y.shape)
        return _chosen(choice, [y if at == number else zeros for at in range(len(steps))])

    result: Tensor = origins[0].args[1]
    for number, chain in enumerate(chains):
        for _, window, *starts in (update.args for update in chain):
            # Otherwise the array's first entries are put back where they were.
            first = tensors.view(result, window.shape, [(at, 0, 1) for at in range(window.ndim)])
            new = tensors.apply("where", index == number, if_taken(number, window), first)
            result = updates.update_slice(result, new, [if_taken(number, it) for it in starts])
    return result


def entered(step: Tensor, x: Tensor) -> Tensor:
    return x if x.op == "constant" else Tensor("entered", (step, x), x.shape, x.dtype)


def states_like(step: Tensor, first: Tensors) -> list[Tensor]:
    return [Tensor("state", (step,), x.shape, x.dtype, (at,)) for at, x in enumerate(first)]


def states_of(loop: Tensor) -> tuple[Tensors, Tensors]:
    """Those before the first step, and those after each."""
    states = loop.args[2:]
    return states[: len(states) // 2], states[len(states) // 2 :]


def dependent_states(loop: Tensor, found: Container[Tensor]) -> set[int]:
    """The positions of the states that start as, or become, one of these tensors."""
    pairs = enumerate(zip(*states_of(loop), strict=True))
    return {at for at, (first, following) in pairs if first in found or following in found}


def dependents(
    ordered: Tensors,
    seeds: Iterable[Tensor],
    operands: Callable[[Tensor], Tensors] = attrgetter("args"),
) -> set[Tensor]:
    """The seeds, and the tensors whose entries are computed from them, through any loop's states.

    `ordered` has each tensor after its operands. A loop's count or test, and a branch's index, are
    not followed.
    """
    found = set(seeds)
    carried: dict[Tensor, set[int]] = {}  # by each loop's step
    is_settled = False
    while not is_settled:
        is_settled = True
        for x in ordered:
            if x.op in ("scan", "while"):
                positions = dependent_states(x, found)
                is_settled &= positions == carried.get(x.args[0], set())
                carried[x.args[0]] = positions
            elif x.op in ("state", "final"):
                step = x.args[0] if x.op == "state" else x.args[0].args[0]
                if x.detail[0] in carried.get(step, ()):
                    found.add(x)
            elif x.op != "cond" and not found.isdisjoint(operands(x)):
                found.add(x)
    return found


def _opened(first: Tensors) -> tuple[Tensor, list[Tensor]]:
    step = Tensor("step", (), (), dtypes.INT64)
    return step, states_like(step, first)


def _like(values: Sequence[Any], models: Tensors) -> list[Tensor]:
    found = [cast(value, x.dtype) for value, x in zip(values, models, strict=True)]
    for y, x in zip(found, models, strict=True):
        if not symbolic.shapes_agree(y.shape, x.shape):
            raise ValueError(f"a loop or a branch gives the shape {y.shape} in place of {x.shape}")
    return found


def _finals(loop: Tensor, first: Tensors) -> list[Tensor]:
    return [Tensor("final", (loop,), x.shape, x.dtype, (at,)) for at, x in enumerate(first)]
