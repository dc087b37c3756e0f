"""What each of JAX's primitives means, in tensors. Those that hold a jaxpr are in `reader.py`.

A rule is given the operands, the equation's parameters by name, and the shape `out` and the
`out_dtype` of its first result. Its results are cast to their dtypes afterwards.
"""

from collections.abc import Callable
from typing import Any

from gradmark.compiler.frontends.jax import (
    elementwise,
    integers,
    layout,
    linalg,
    reductions,
    slicing,
    special,
)

RULES: dict[str, Callable[..., Any]] = {
    **elementwise.RULES,
    **integers.RULES,
    **layout.RULES,
    **linalg.RULES,
    **reductions.RULES,
    **slicing.RULES,
    **special.RULES,
}
# Their derivatives differ among JAX's versions, so the installed one is asked for its rule.
# In older ones, `cholesky` reads one triangle but gives a gradient to both.
BY_JAXS_RULE = {"cholesky", "lu", "acosh"}
