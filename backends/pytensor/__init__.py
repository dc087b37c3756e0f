"""PyTensor, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family

PYTENSOR = Family(
    "pytensor",
    "gradmark.backends.pytensor.start:start_adapter",
    "bench install pytensor",
    packages=("pytensor>=3.0.7,<3.1",),
    can_batch=True,
)
BACKENDS = [
    Backend(
        "pytensor-reverse", PYTENSOR, "reverse", "pytensor.grad, compiled with Numba", compiled=True
    ),
]
