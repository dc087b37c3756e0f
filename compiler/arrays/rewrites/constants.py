"""Computes once, when compiling, what depends on captured arrays alone.

A model's data is often captured, with the tests, index arithmetic and logarithms made of it.
This rewrite takes a program whose lengths are Symbols.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.node import Tensor, substituted
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.sizes import Symbol
from gradmark.compiler.arrays.walking import in_order

_COMPUTED = frozenset([*OPERATIONS, *REDUCTIONS, "captured"]) - {"fma", "position"}
_MOVED = frozenset(["view", "reshape", "concatenate", "iota", "constant"])


def folded(outputs: Sequence[Tensor]) -> list[Tensor]:
    largest: dict[Tensor, int] = {}  # of each that is known: its largest captured array's size
    for x in in_order(outputs):
        is_plain = x.op in _COMPUTED or x.op in _MOVED
        if is_plain and all(it in largest for it in x.args) and _is_fixed((x.shape, x.detail)):
            size = x.size if x.op == "captured" else max((largest[it] for it in x.args), default=0)
            if x.op in _MOVED or x.size <= max(size, 1):
                largest[x] = size

    def is_folded(x: Tensor) -> bool:
        return x.op in _COMPUTED and largest.get(x, 0) > 0

    found = [*filter(is_folded, in_order(outputs, lambda x: () if is_folded(x) else x.args))]
    made = map(_as_tensor, found, replay(found, []))
    return substituted(outputs, dict(zip(found, made, strict=True)))


def _is_fixed(value: Any) -> bool:
    return all(map(_is_fixed, value)) if isinstance(value, tuple) else type(value) is not Symbol


def _as_tensor(x: Tensor, values: Any) -> Tensor:
    array = np.array(np.broadcast_to(values, x.shape), x.dtype, order="C")
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    if array.size and (bits == bits[0]).all():
        number = Tensor("constant", (), (), x.dtype, (array.flat[0].item(),))
        return tensors.broadcast_to(number, x.shape)
    if x.op == "captured":
        return x
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return Tensor("captured", (), x.shape, x.dtype, (digest,), array)
