"""The numbers of a tensor that no argument has a part in. Python may ask for these."""

from typing import Any

import numpy as np

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.symbolic import Length
from gradmark.compiler.arrays.walking import in_order


def is_constant(x: Tensor) -> bool:
    waiting, seen = [x], {x}
    while waiting:
        each = waiting.pop()
        if each.op in ("argument", "placeholder", "opaque"):
            return False
        new = [it for it in each.args if it not in seen]
        seen.update(new)
        waiting += new
    return True


def numbers(x: Tensor, use: str) -> np.ndarray[Any, Any]:
    """Unless x is a constant, that `use` of it is refused."""
    if not is_constant(x):
        refusals.refuse(use)
    for each in in_order([x]):
        _pin((each.shape, each.detail))
    return np.array(replay([x], [])[0])


def _pin(value: Any) -> None:
    """The numbers hold at these lengths only."""
    if isinstance(value, Length):
        value.pinned()
    elif isinstance(value, tuple):
        for each in value:
            _pin(each)
