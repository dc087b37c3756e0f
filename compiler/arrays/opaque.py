"""The node for an operation that the array program does not model. Only a lenient reading has it.

    opaque    (*operands, outline)   `detail` is an `Opaque`, and which of its results this is
    stand_in  (x,)                   one where x is not zero, for any dtype

An *outline* is a tensor with other numbers, whose entries depend on the operands as the result's
do. Without one, any entry may depend on any other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor


@dataclass(frozen=True)
class Opaque:
    name: str
    # All its results, from NumPy's arrays. Without it, they may change from call to call.
    evaluate: Callable[..., Sequence[Any]] | None
    is_outlined: bool

    def __str__(self) -> str:
        return self.name


def opaque(
    name: str,
    operands: Sequence[Tensor],
    types: Sequence[tuple[Sequence[int], DType]],
    outlines: Sequence[Tensor] | None = None,
    evaluate: Callable[..., Sequence[Any]] | None = None,
) -> list[Tensor]:
    """Its results, of those shapes and dtypes. Each outline is broadcast to its result's shape."""
    operation, results = Opaque(name, evaluate, outlines is not None), []
    for at, (shape, dtype) in enumerate(types):
        outline = [] if outlines is None else [tensors.broadcast_to(outlines[at], shape)]
        results.append(Tensor("opaque", (*operands, *outline), (*shape,), dtype, (operation, at)))
    return results


def unknown(name: str, shape: Sequence[int] = (), dtype: DType = dtypes.FLOAT32) -> Tensor:
    """An array of which nothing is known, except that it depends on no other."""
    return opaque(name, [], [(shape, dtype)])[0]


def stand_in(x: Tensor) -> Tensor:
    """For an outline, which cannot compute with complex numbers, 16-bit floats or random keys."""
    return x if dtypes.is_supported(x.dtype) else Tensor("stand_in", (x,), x.shape, dtypes.FLOAT32)
