"""NumPy's products take arrays of any dtypes, as in `mask @ x`. PyTorch's need them to be one."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradmark.problems.definition import Function

_WHOLE = r"\b(Bool|Byte|Int|Long|bool|unsigned char|int|long|int32|int64|uint8)\b"
REFUSED = (
    rf"(?i:same (d|scalar |data )?type|expected scalar type|does not match).*{_WHOLE}"
    r"|(mm|mv|dot)\w*\" not implemented for 'Bool'"
)


def in_one_dtype(operands: Sequence[Any]) -> Sequence[Any]:
    dtypes = {each.dtype for each in operands if isinstance(each, Tensor)}
    if len(dtypes) < 2:
        return operands
    dtype = reduce(torch.promote_types, dtypes)
    return [each.to(dtype) if isinstance(each, Tensor) else each for each in operands]


def promoting(product: Function) -> Function:
    return lambda *operands, **options: product(*in_one_dtype(operands), **options)


def promote_in_products(is_compiled: bool) -> None:
    """For the operator `@`. It costs every product a little, so it waits for one to be refused."""
    if is_compiled:  # the compiler ignores a replaced operator, but it compiles a mode away
        _Promoting().__enter__()  # type: ignore[no-untyped-call]
    else:
        torch.Tensor.__matmul__ = promoting(torch.matmul)  # type: ignore[method-assign]


class _Promoting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.matmul, Tensor.matmul, Tensor.__matmul__):
            args = in_one_dtype(args)
        return func(*args, **(kwargs or {}))
