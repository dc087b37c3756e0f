"""Enzyme, declared as a plug-in would be. This file does not import it."""

from gradmark.backends.traits import Backend, Family

ENZYME = Family(
    "enzyme",
    "gradmark.backends.enzyme.adapter:EnzymeAdapter",
    "bench install enzyme",
    packages=("enzyme-ad",),
    module="enzyme_ad",
)
BACKENDS = [
    Backend(
        "enzyme-reverse",
        ENZYME,
        "reverse",
        "Enzyme's reverse mode, through enzyme-ad",
        compiled=True,
    ),
]
