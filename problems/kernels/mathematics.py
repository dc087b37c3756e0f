"""The compiler's mathematics in a Numba kernel.

The C library's is a call for each number, which stops a loop vectorising.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype

from gradmark.compiler.runtime.mathematics import exponentials, logarithms
from gradmark.compiler.runtime.values import Value


def _for_kernels(function: Callable[[Value], Value], in_python: Any) -> Callable[[Any], Any]:
    @intrinsic
    def built(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return function(Value(builder, arguments[0], as_dtype(x))).llvm

        return x(x), generate

    def called(x: Any) -> Any:
        return in_python(x)

    # In a module of its own, or the kernel's `fastmath` would reorder its exact steps.
    @overload(called, jit_options={"fastmath": False, "forceinline": True}, strict=False)
    def compiled(x: Any) -> Any:
        return lambda x: built(x)

    return called


exp = _for_kernels(exponentials.exp, np.exp)
exp_of_negative = _for_kernels(exponentials.exp_of_negative, np.exp)
log = _for_kernels(logarithms.log, np.log)
