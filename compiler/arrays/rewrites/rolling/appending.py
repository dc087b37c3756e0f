"""An array that each step appends to, as `ys = concatenate([ys, y])`, is joined only once.

Otherwise no two steps would be alike, as the array has another shape in each.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import is_

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rewrites.rolling.repeats import MIN_STEPS
from gradmark.compiler.arrays.walking import in_order


def joined_once(
    made: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The program's tensors in their order, and its outputs."""
    links = _links(made)
    if not links:
        return [*made], [*outputs]
    reads = {x: read for x in made if (read := _read_of_the_newest(x, links)) is not None}
    users = Counter(it for x in made for it in reads.get(x, x).args) + Counter(outputs)
    inner = {it for x in links for it in x.args if _extends(x, it) and users[it] == 1}

    current: dict[Tensor, Tensor] = {}
    for x in made:
        if x not in inner:
            model = reads.get(x, x)
            args = [current[it] for it in (_parts(x, inner) if x in links else model.args)]
            is_same = len(args) == len(model.args) and all(map(is_, args, model.args))
            current[x] = model if is_same else replace(model, args=tuple(args))
    results = [current[x] for x in outputs]
    needed = {*in_order(results)}
    return [x for x in current.values() if x in needed], results


def _extends(x: Tensor, part: Tensor) -> bool:
    return part.op == "concatenate" and part.detail == x.detail


def _links(made: Sequence[Tensor]) -> set[Tensor]:
    """The concatenations in a long chain, of which each extends the one before."""
    lengths: dict[Tensor, int] = {}
    for x in made:
        if x.op == "concatenate":
            lengths[x] = 1 + max((lengths[it] for it in x.args if _extends(x, it)), default=0)
    return {x for x, length in lengths.items() if length >= MIN_STEPS}


def _read_of_the_newest(x: Tensor, links: set[Tensor]) -> Tensor | None:
    """For `ys[-1]`, a view of the part that was appended."""
    if x.op != "view" or x.args[0] not in links:
        return None
    [whole], cuts = x.args, [*x.detail]
    [along], newest = whole.detail, whole.args[-1]
    axis, start, stride = cuts[along]
    offset = whole.shape[along] - newest.shape[along]
    if stride < 0 or not isinstance(start - offset, int) or start - offset < 0:
        return None
    cuts[along] = axis, start - offset, stride
    return replace(x, args=(newest,), detail=tuple(cuts))


def _parts(x: Tensor, inner: set[Tensor]) -> list[Tensor]:
    parts, waiting = [], [*reversed(x.args)]
    while waiting:
        part = waiting.pop()
        if part in inner:
            waiting += reversed(part.args)
        else:
            parts.append(part)
    return parts
