"""PyTensor, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family

PYTENSOR = Family(
    "pytensor",
    "gradmark.backends.pytensor.adapter:PytensorAdapter",
    "bench install pytensor",
    packages=("pytensor",),
)
BACKENDS = [
    Backend(
        "pytensor-reverse", PYTENSOR, "reverse", "pytensor.grad, compiled with Numba", compiled=True
    ),
]
