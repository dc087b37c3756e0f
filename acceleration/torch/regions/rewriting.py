"""Rewrites kept calls, so that they do not cut the loops that they are in or come before."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from gradmark.acceleration.partition import Work
from gradmark.acceleration.torch.graphs.graph import Call, Graph
from gradmark.acceleration.torch.graphs.running import expect

MIN_DRAWS = 4  # by one line, which is then taken to be in a loop
_DRAWING_LIKE = (torch.randn_like, torch.rand_like, torch.randint_like)
_EMPTY_LIKE = (torch.empty_like, Tensor.new_empty)
_WITH_INFO = (torch.linalg.cholesky_ex, torch.linalg.inv_ex, torch.linalg.solve_ex)
_DROPOUT = torch.nn.functional.dropout


def own_copy(tensor: Tensor) -> Tensor:
    """A region may write only to what it has made. Outside one, no copy is needed."""
    return tensor.clone()


def raising(graph: Graph) -> Graph:
    """A kernel has no `info` for a factorisation that fails. It raises, and the original runs."""
    calls = [
        replace(it, kwargs={**it.kwargs, "check_errors": True}) if it.function in _WITH_INFO else it
        for it in graph.calls
    ]
    return replace(graph, calls=calls)


def rewritten(graph: Graph, kept: Mapping[Call, str]) -> tuple[Graph, dict[Call, str]]:
    """The same function, with the calls that are kept in it."""
    written = {memory for call in graph.calls if call not in kept for memory in call.written}
    drawn = {memory for call in graph.calls if call.draws for memory in call.written}
    counts = Counter((call.function, call.line) for call in graph.calls)
    calls, now_kept, queries = list[Call](), dict[Call, str](), dict(graph.queries)
    for call in graph.calls:
        before, main, after = list[Call](), call, list[Call]()
        if counts[call.function, call.line] >= MIN_DRAWS and _draws_for_a_shape(call, drawn):
            before, main, after = _apart_from_its_operand(call)
            operand = call.args[0]
            check = Call(expect, (operand.shape, Tensor.size, operand), has_grad=call.has_grad)
            queries[operand] = [*queries.get(operand, ()), check]
        if call in kept and _is_written_later(main, written):
            original = replace(main.made[0], memory=object())
            after = [Call(own_copy, (original,), {}, main.made, call.has_grad, call.line)]
            main = replace(main, results=[original])
        if call in kept:
            now_kept[main] = kept[call]
        calls += [*before, main, *after]
    return replace(graph, calls=calls, queries=queries), now_kept


def _is_written_later(call: Call, written: set[Hashable]) -> bool:
    """As by `state += step` in a loop."""
    is_one_new_tensor = len(call.results) == len(call.made) == 1 and not call.is_view
    return is_one_new_tensor and call.made[0].memory in written


def _draws_for_a_shape(call: Call, drawn: set[Hashable]) -> bool:
    """`drawn` are the memories that `normal_` and the like fill."""
    if call.function in _EMPTY_LIKE:
        is_noise = call.made[0].memory in drawn
    else:
        is_noise = call.function in (*_DRAWING_LIKE, _DROPOUT) and call.draws and not call.written
    return is_noise and bool(call.args) and call.args[0].strides is not None


def _apart_from_its_operand(call: Call) -> tuple[list[Call], Call, list[Call]]:
    """It is given ones, so that all of a loop's noise can be drawn before the loop, in order."""
    operand, *options = call.args
    ones = replace(operand, memory=object(), requires_grad=False)
    layout = ones.shape, ones.strides, ones.dtype
    blank = Call(_ones, layout, {}, [ones], call.has_grad, work=Work(0))
    draw = replace(call, args=(ones, *options))
    if call.function is not _DROPOUT:
        return [blank], draw, []
    mask = replace(ones, strides=call.made[0].strides, memory=object())
    product = Call(torch.mul, (operand, mask), {}, call.made, call.has_grad, call.line)
    return [blank], replace(draw, results=[mask]), [product]


def _ones(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype).fill_(1)
