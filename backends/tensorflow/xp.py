"""`xp` on TensorFlow."""

from functools import partial

import numpy as np

from gradmark.backends.tensorflow import extras, loops, transforms
from gradmark.backends.tensorflow.array import ON_TENSORS, on_arrays
from gradmark.backends.tensorflow.promotion import set_default_float
from gradmark.backends.xp import names, namespace
from gradmark.backends.xp.transforms import CustomVjp


def make(dtype: str) -> namespace.Xp:
    set_default_float(dtype)
    members = {
        name: on_arrays(function) for name, function in (ON_TENSORS | extras.MEMBERS).items()
    }
    members |= namespace.members_of(np, names.DTYPES)
    members |= namespace.members_of(transforms, ["vmap", "checkpoint", "stop_gradient"])
    members["custom_vjp"] = partial(CustomVjp, transforms.attach_rule)
    xp = namespace.make_xp("TensorFlow", members=members)
    for function in (loops.scan, loops.while_loop, loops.switch):
        setattr(xp, function.__name__, partial(function, xp))
    return xp
