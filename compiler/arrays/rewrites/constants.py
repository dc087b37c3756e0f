"""Computes once, when compiling, what depends on no input.

A model's data is often captured, with the tests, index arithmetic and logarithms made of it. And a
basis of powers or sines on a fixed grid is dearer to make than to read.
This rewrite takes a program whose lengths are Symbols.
"""

import hashlib
from collections.abc import Container, Sequence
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
# For an array that is made of no captured one, or is larger than those
MIN_MADE, MAX_MADE = 256, 2**22  # numbers
MIN_COST = 15  # of an entry, in additions
JOIN_COST = 8
MIN_TURNED_ROWS = 32  # fewer can be read side by side


def folded(outputs: Sequence[Tensor], makes_arrays: bool = True) -> list[Tensor]:
    """Unless it `makes_arrays`, no constant is larger than a captured array that it is made of."""
    known = _of_captured_arrays(outputs)
    if makes_arrays:
        known |= _dear_to_make(outputs)
    found = [x for x in in_order(outputs, lambda x: () if x in known else x.args) if x in known]
    made, turned = dict[Tensor, Tensor](), _wide_factors(outputs, found)
    for x, values in zip(found, replay(found, []), strict=True):
        if x in turned:
            made[x] = _as_tensor(x.T, np.broadcast_to(values, x.shape).T).T
        else:
            made[x] = _as_tensor(x, values)
    return substituted(outputs, made)


def _wide_factors(outputs: Sequence[Tensor], constants: Sequence[Tensor]) -> set[Tensor]:
    """Wide matrices that only vectors multiply. They are stored by column, to be read in order."""
    found = {x for x in constants if x.ndim == 2 and MIN_TURNED_ROWS <= x.shape[0] < x.shape[1]}
    for user in in_order(outputs):
        has_a_vector = any(it.op == "view" and it.args[0].ndim == 1 for it in user.args)
        if user.op != "multiply" or not has_a_vector:
            found.difference_update(user.args)
    return found


def _is_known(x: Tensor, known: Container[Tensor]) -> bool:
    is_plain = x.op in _COMPUTED or x.op in _MOVED
    return is_plain and all(it in known for it in x.args) and _is_fixed((x.shape, x.detail))


def _of_captured_arrays(outputs: Sequence[Tensor]) -> set[Tensor]:
    largest: dict[Tensor, int] = {}  # of each that is known: its largest captured array's size
    for x in in_order(outputs):
        if _is_known(x, largest):
            size = x.size if x.op == "captured" else max((largest[it] for it in x.args), default=0)
            if x.op in _MOVED or x.size <= max(size, 1):
                largest[x] = size
    return {x for x, size in largest.items() if x.op in _COMPUTED and size > 0}


def _dear_to_make(outputs: Sequence[Tensor]) -> set[Tensor]:
    costs: dict[Tensor, float] = {}
    for x in in_order(outputs):
        if _is_known(x, costs) and 0 < x.size <= MAX_MADE:
            costs[x] = OPERATIONS[x.op].cost if x.op in OPERATIONS else 0
            if x.op == "concatenate":
                costs[x] = JOIN_COST
            # What is broadcast is computed once, and not for each entry.
            costs[x] += sum(costs[it] * it.size / x.size for it in dict.fromkeys(x.args))
    return {
        x
        for x, cost in costs.items()
        if cost >= MIN_COST and x.kind == "float" and x.size >= MIN_MADE
    }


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
