"""A backend is selected by its own name, by its family's, by its mode, or by `all`."""

from collections.abc import Sequence

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.environments.installed import installation_of
from gradmark.backends.traits import Backend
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
    return [it for it in backends if is_named(it, names) or _is_implied(it, names)]


def is_named(backend: Backend, names: Sequence[str]) -> bool:
    """By its own name or its family's."""
    return backend.name in names or backend.family.name in names


def _is_implied(backend: Backend, names: Sequence[str]) -> bool:
    """A family that `bench install` provides is left out until it is there.

    One that must be installed again stays in, so that its cells say so.
    """
    if backend.mode not in names and "all" not in names:
        return False
    if not backend.family.packages:
        return True
    installation = installation_of(backend.family)
    return installation.lack is None or installation.overlay is not None
