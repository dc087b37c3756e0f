"""Whether two traces of a loss mean the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order

SINGLE_ROUND_OFF = 6e-8
MAX_TERMS = 1000  # adding a sum to itself doubles them


def are_equal_but_for_order(one: Sequence[Tensor], other: Sequence[Tensor]) -> bool:
    """The terms of a sum may come in any order, as those of a penalty on every parameter do."""
    numbers: dict[Any, int] = {}  # equal expressions get one number

    def numbered(outputs: Sequence[Tensor]) -> list[int]:
        number_of, terms = dict[Tensor, int](), dict[Tensor, list[int]]()
        rows = list[Tensor]()  # and steps, which differ by nothing but their identity
        for x in in_order(outputs):
            operands = [number_of[each] for each in x.args]
            if x.op in ("row", "step"):
                rows.append(x)
                operands = [len(rows)]
            elif x.op == "add" and x.kind == "float":
                parts = [terms.get(each, [number_of[each]]) for each in x.args]
                if sum(map(len, parts)) <= MAX_TERMS:
                    operands = terms[x] = sorted(term for part in parts for term in part)
            key = x.op, x.dtype, x.shape, repr(x.detail), *operands
            number_of[x] = numbers.setdefault(key, len(numbers))
        return [number_of[each] for each in outputs]

    return numbered(one) == numbered(other)


def are_equal_but_for_dtypes(one: Sequence[Tensor], other: Sequence[Tensor]) -> bool:
    """And for what those round away."""
    ours, theirs = (
        [x for x in in_order(each) if x.op not in ("to_int", "to_float")] for each in (one, other)
    )
    return len(ours) == len(theirs) and all(map(_is_like, ours, theirs))


def _is_like(x: Tensor, y: Tensor) -> bool:
    if (x.op, x.shape) != (y.op, y.shape):
        return False
    if x.op not in ("constant", "captured"):
        return x.detail == y.detail
    values = [each.detail[0] if each.op == "constant" else each.array for each in (x, y)]
    return bool(np.allclose(values[0], values[1], rtol=SINGLE_ROUND_OFF, atol=0, equal_nan=True))
