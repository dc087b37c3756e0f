"""Reverse mode. The body of a scan or a vmap is copied, and reversed one step or row at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gradmark.compiler.arrays import batching, control, indexing, lines, refusals, tensors
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor, closed_steps
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.transposing import positions, transposed
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.passes.inner_derivatives import cotangents, slopes
from gradmark.compiler.passes.inner_derivatives.cotangents import Part
from gradmark.compiler.passes.inner_derivatives.region import (
    Region,
    alias,
    ordered,
    rebuilt,
    zeros_like,
)

MIN_PADDED_SHARE = 0.25  # of its source; the cotangent of a smaller slice is scattered into it

Seeds = Sequence[tuple[Tensor, Tensor]]  # tensors, each with its cotangent
Leaving = list[tuple[Tensor, Part]]  # for tensors outside a body


def pulled(region: Region, seeds: Tensors) -> list[Tensor]:
    """The starts' cotangents, from those of the first outputs."""
    reverse, starts = _Reverse({*region.active}), {*region.starts}
    inside = [x for x in region.tensors if x not in starts]
    reverse.run(inside, [*zip(region.outputs, seeds, strict=False)])
    return [*map(reverse.take, region.starts)]


class _Reverse:
    def __init__(self, active: set[Tensor]) -> None:
        """The copies of active tensors are added to the set."""
        self._active = active
        self._parts = defaultdict[Tensor, list[Part]](list)
        # For each loop: the cotangents of what it stacks, and those of its final states by position
        self._stacked = defaultdict[Tensor, list[tuple[Tensor, Tensor]]](list)
        self._finals = defaultdict[Tensor, defaultdict[int, list[Part]]](lambda: defaultdict(list))

    def run(self, inside: Tensors, seeds: Seeds) -> None:
        for x, seed in seeds:
            self._add(x, Part(seed))
        for x in reversed(inside):
            with lines.at(x.line):
                if x in self._stacked or x in self._finals:
                    self._pull_scan(x)
                elif x in self._parts:
                    self._pull(x, self.take(x))

    def take(self, x: Tensor) -> Tensor:
        return cotangents.total(x, self._parts.pop(x, []))

    def _add(self, x: Tensor, part: Part) -> None:
        if x in self._active:
            self._parts[x].append(part)

    def _pull(self, x: Tensor, cotangent: Tensor) -> None:
        if x.op == "final":
            self._finals[x.args[0]][x.detail[0]].append(Part(cotangent))
        elif x.op == "stacked":
            self._stacked[x.args[0]].append((x.args[1], cotangent))
        elif x.op == "gather":
            self._add(x.args[0], Part(cotangent, x.args[1:]))
        elif x.op == "view" and x.args[0].op == "gather":
            # A column of gathered rows goes straight to its source, and is not padded to a row.
            source, *indices = x.args[0].args
            places = [tensors.view(index, x.shape, x.detail) for index in indices]
            self._add(source, Part(cotangent, places))
        elif x.op == "view" and x.size < MIN_PADDED_SHARE * x.args[0].size:
            self._add(x.args[0], Part(cotangent, [positions(x, *cut) for cut in x.detail]))
        elif x.op == "vmap":
            self._pull_vmap(x, cotangent)
        else:
            for argument, its in self._shares(x, cotangent):
                self._add(argument, Part(its))

    def _shares(self, x: Tensor, cotangent: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        if x.op == "ruled":
            yield x.args[1], cotangent
        elif x.op == "required":
            yield x.args[0], cotangent
        elif x.op in OPERATIONS:
            for each in filter(self._active.__contains__, dict.fromkeys(x.args)):
                yield each, tensors.cast(slopes.times_slope(x, each, cotangent), each.dtype)
        elif x.op in ("max", "min"):
            wins, count = slopes.winners(x)
            share = slopes.spread_back(x, cotangent / count)
            yield x.args[0], tensors.apply("where", wins, share, 0)
        elif x.op == "matrix_product":
            if x.args[0] in self._active:
                yield from transposed(x.op, x, cotangent, {x.args[0]})
            if x.args[1] in self._active:
                yield from transposed(x.op, x, cotangent, ())
        else:
            yield from transposed(x.op, x, cotangent, ())

    def _through(self, body: Tensors, given: Mapping[Tensor, Tensor], seeds: Seeds) -> "_Reverse":
        """It has run through a copy of the body, and holds what is left for other tensors."""
        steps = {x: replace(x) for x in body if x.op in ("step", "row") and x not in given}
        copies = rebuilt(body, {**steps, **given})
        self._active.update(copies[x] for x in body if x in self._active)
        inner, copied = _Reverse(self._active), [copies[x] for x in body if x not in given]
        inner.run(copied, [(copies.get(y, y), its) for y, its in seeds])
        return inner

    def _leaving(self) -> Leaving:
        return [(x, part) for x, parts in self._parts.items() for part in parts]

    def _add_stacked(self, leaving: Leaving, stacked: Tensors) -> None:
        """Those are the tensors of what left a body, for all its rows or steps."""
        stream = iter(stacked)
        for x, part in leaving:
            values, indices = next(stream), [next(stream) for _ in part.indices]
            self._add(x, Part(values, indices) if indices else Part(values.sum(0)))

    def _pull_vmap(self, x: Tensor, cotangent: Tensor) -> None:
        (y, row), leaving = x.args, Leaving()

        def backward(own: Tensor) -> Tensors:
            seeds = [(y, indexing.take(cotangent, own, 0))]
            leaving.extend(self._through(_body([y], row), {row: own}, seeds)._leaving())
            return _tensors_in(leaving)

        self._add_stacked(leaving, batching.vmap(backward, x.shape[0]))

    def _pull_scan(self, loop: Tensor) -> None:
        """Its states are the cotangents of the scan's, and the totals for what the steps share."""
        if loop.op == "while":
            refusals.refuse("a while_loop inside a derivative in reverse mode", loop.line)
        step, length, (first, following) = loop.args[0], loop.detail[0], control.states_of(loop)
        carried = sorted(control.dependent_states(loop, self._active))
        stacked, finals = self._stacked.pop(loop, []), self._finals.pop(loop, defaultdict(list))
        roots = [*(following[at] for at in carried), *(y for y, _ in stacked)]
        body, leaving = _body(roots, step), Leaving()
        shared = [x for x in _used_whole(roots, body) if x in self._active]
        states = [x for x in body if x.op == "state" and x.args[0] is step]
        histories = {
            x.detail[0]: Tensor("stacked", (loop, x), (length, *x.shape), x.dtype) for x in states
        }

        def backward(taken: Tensor, so_far: Tensors) -> tuple[Tensors, Tensors]:
            own = (length - 1) - taken
            # A cotangent stops at an alias, and might pass straight through a gather.
            rows = {at: alias(indexing.take(it, own, 0)) for at, it in histories.items()}
            given = {step: own} | {x: rows[x.detail[0]] for x in states}
            seeds = [*so_far[: len(carried)], *(indexing.take(its, own, 0) for _, its in stacked)]
            inner = self._through(body, given, [*zip(roots, seeds, strict=True)])
            earlier = [
                inner.take(rows[at]) if at in rows else zeros_like(first[at]) for at in carried
            ]
            for x, sum_so_far in zip(shared, so_far[len(carried) :], strict=True):
                earlier.append(sum_so_far + inner.take(x))
            leaving.extend(inner._leaving())
            return earlier, _tensors_in(leaving)

        last = [cotangents.total(first[at], finals[at]) for at in carried]
        totals, by_step = control.scan(backward, [*last, *map(zeros_like, shared)], length)
        for x, total in zip([*(first[at] for at in carried), *shared], totals, strict=True):
            self._add(x, Part(total))
        self._add_stacked(leaving, by_step)


def _body(roots: Tensors, own: Tensor) -> list[Tensor]:
    """What changes with a step or a row, and the whole of each loop or vmap that does."""
    steps = {own}

    def is_inside(x: Tensor) -> bool:
        is_a_loop_inside = x.op in ("scan", "while") and x.args[0] in steps - {own}
        return is_a_loop_inside or not steps.isdisjoint(x.open_steps)

    def operands(x: Tensor) -> Tensors:
        steps.update(closed_steps(x))
        return [*filter(is_inside, x.args)]

    in_order(filter(is_inside, roots), operands)
    return ordered(roots, is_inside)


def _used_whole(roots: Tensors, body: Tensors) -> list[Tensor]:
    """The tensors from outside it that the body does more than gather from."""
    inside = {*body}
    used = [*roots, *(each for x in body if x.op != "gather" for each in x.args)]
    return [x for x in dict.fromkeys(used) if x not in inside]


def _tensors_in(leaving: Leaving) -> list[Tensor]:
    return [x for _, part in leaving for x in (part.values, *part.indices)]
