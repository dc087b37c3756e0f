"""MLX on the CPU. It is lazy, so `wait` is what makes it compute at all.

Its complex numbers are single precision alone, so a float64 cell that makes any fails the check.
"""

import re
from functools import partial

import mlx.core as mx
import numpy as np

from gradmark import Adapter, UnsupportedError, make_xp


def tensordot(a, b, axes=2):
    pairs = axes if isinstance(axes, int) else [np.ravel(each).tolist() for each in axes]
    return mx.tensordot(a, b, pairs)


# Where MLX's function is not NumPy's; `gradmark.check_backend` finds them.
MEMBERS = {
    "astype": lambda x, dtype: x.astype(dtype),
    "ravel": lambda a: a.reshape(-1),
    "dot": lambda a, b: a @ b if b.ndim <= 2 else tensordot(a, b, (a.ndim - 1, b.ndim - 2)),
    "tensordot": tensordot,
    "scatter_add": lambda target, index, values: target.at[index].add(values),
    "expit": mx.sigmoid,
    "bool": mx.bool_,
    # None leaves a function to be derived from others, or else to be unsupported.
    **dict.fromkeys(["cumulative_sum", "cumulative_prod", "vecdot", "linalg.solve", "linalg.svd"]),
    "vmap": None,  # its own takes no None among nested axes
}


class MlxAdapter(Adapter):
    asynchronous = True

    def set_up(self):
        mx.set_default_device(mx.cpu)
        dtype = getattr(mx, self.settings.dtype)  # left alone, MLX makes and keeps only float32
        creating = ("zeros", "ones", "eye", "linspace")
        typed = {name: partial(getattr(mx, name), dtype=dtype) for name in creating}
        return make_xp("MLX", mx, MEMBERS | typed)

    def put(self, array):
        if array.dtype == np.complex128:
            raise UnsupportedError("MLX has no complex128: use --dtype float32")
        return mx.array(array, dtype=mx.float64 if array.dtype == np.float64 else None)

    def wait(self, result):
        mx.eval(result)
        return result

    def vjp(self, f, primals):
        def pull_back(cotangent):
            cotangents = cotangent if isinstance(cotangent, tuple) else [cotangent]
            return tuple(mx.vjp(lambda *x: f(x), primals, cotangents)[1])

        return f(primals), pull_back

    def jvp(self, f, primals, tangents):
        values, slopes = mx.jvp(lambda *x: f(x), primals, tangents)
        return (values[0], slopes[0]) if len(values) == 1 else (tuple(values), tuple(slopes))

    def gradient(self, objective):
        """It does this in one pass, where `vjp` above needs two."""
        return self.binder(mx.value_and_grad(objective))

    def cannot(self, error):
        lacking = re.search("not (yet )?implemented", str(error), re.IGNORECASE)
        return "MLX has no rule for this: write it another way" if lacking else None
