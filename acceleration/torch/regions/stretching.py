"""A recorded call has its lengths as plain numbers. This guesses which they are."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from gradmark.acceleration.torch.graphs.graph import Call, mapped, name_of
from gradmark.acceleration.torch.graphs.running import Program

_SUBSCRIPTS = ("__getitem__", "__setitem__", "getitem")


class Stretchable:
    """A program that can be traced at other lengths, so that its kernel can serve them.

    A wrong guess costs a compilation and no more: at a new shape, the function is recorded again,
    and a kernel is reused only if the trace of that recording is the same as its own.
    """

    def __init__(self, program: Program) -> None:
        self._program = program

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        program, lengths = self._program, dict[int, int]()
        for value, tensor in zip(program.inputs, tensors, strict=True):
            if value.shape != tensor.shape:
                pairs = zip(_lengths_in(value.shape), _lengths_in(tensor.shape), strict=True)
                lengths |= {old: new for old, new in pairs if old != new}
        if lengths:
            calls = [_stretched(call, lengths) for call in program.calls]
            program = Program(program.inputs, calls, program.outputs)
        return program.with_lines(*tensors)


def _lengths_in(shape: Sequence[int]) -> list[int]:
    """With those that merging its first axes gives."""
    return [*shape, *itertools.accumulate(shape, operator.mul)]


def _stretched(call: Call, lengths: Mapping[int, int]) -> Call:
    if name_of(call.function) in _SUBSCRIPTS:  # its numbers are more likely a loop's steps
        return call

    def stretched(leaf: Any) -> Any:
        return lengths.get(leaf, leaf) if type(leaf) is int else leaf

    return replace(call, args=mapped(stretched, call.args), kwargs=mapped(stretched, call.kwargs))
