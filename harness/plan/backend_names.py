"""A backend is selected by its own name, by its family's, by its mode, or by `all`."""

from collections.abc import Sequence

from gradmark.backends.catalogue import BACKENDS, Backend
from gradmark.errors import unknown


def selected_backends(names: Sequence[str]) -> list[Backend]:
    """In the catalogue's order."""
    backends = BACKENDS.values()
    valid = [
        *BACKENDS,
        *(backend.family.name for backend in backends),
        *(backend.mode for backend in backends),
        "all",
    ]
    for name in names:
        if name not in valid:
            raise unknown("backend", name, valid)
    return [it for it in backends if {it.name, it.family.name, it.mode, "all"}.intersection(names)]
