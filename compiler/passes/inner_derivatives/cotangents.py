"""The parts of each tensor's cotangent, which are added up only when it is wanted whole."""

from collections.abc import Sequence
from typing import NamedTuple

from gradmark.compiler.arrays import tensors, updates
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.passes.inner_derivatives.region import zeros_like


class Part(NamedTuple):
    values: Tensor
    indices: Tensors = ()  # with any, the values are scattered to those places


def total(x: Tensor, parts: Sequence[Part]) -> Tensor:
    whole = [part.values for part in parts if not part.indices]
    result = sum(whole[1:], start=whole[0]) if whole else zeros_like(x)
    for part in parts:
        if part.indices:
            result = updates.scatter("add", result, part.indices, part.values)
    return tensors.cast(result, x.dtype)
