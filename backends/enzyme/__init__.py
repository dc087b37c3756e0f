"""Enzyme, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family, Threads
from gradmark.problems.operators import OPERATORS

ENZYME = Family(
    "enzyme",
    "gradmark.backends.enzyme.adapter:EnzymeAdapter",
    "bench install enzyme",
    preload=("gradmark.backends.enzyme.adapter",),
    can_batch=True,
    threads=Threads(("PJRT_NPROC", "NPROC")),
    # Both exactly: the two exchange MLIR as text, whose spelling changes between releases.
    packages=("enzyme-ad==0.0.16", "jax==0.10.2"),
    module="enzyme_ad",
)
BACKENDS = [
    Backend(
        "enzyme-reverse",
        ENZYME,
        "reverse",
        "Enzyme's reverse mode, through enzyme-ad",
        compiled=True,
        # Its two passes are one function, and a step in JAX code would take JAX's gradient.
        operators=tuple(name for name in OPERATORS if name not in ("pullback", "step")),
        reads=("jax", "enzyme"),
    ),
]
