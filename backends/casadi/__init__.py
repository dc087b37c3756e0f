"""CasADi, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family

CASADI = Family(
    "casadi",
    "gradmark.backends.casadi.adapter:CasadiAdapter",
    "bench install casadi",
    preload=("casadi",),
    dtypes=("float64",),
    packages=("casadi>=3.8,<4",),
)
BACKENDS = [
    Backend(
        "casadi-reverse",
        CASADI,
        "reverse",
        "a CasADi function of the value and gradient, compiled as C",
        compiled=True,
    ),
]
