"""`xp` in the user's own process."""

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS, references_for
from gradmark.backends.settings import Settings
from gradmark.backends.traits import Family
from gradmark.diagnostics import Diagnostic
from gradmark.problems.types import Namespace


def xp_of(framework: str, dtype: str = "float64", device: str = "cpu") -> Namespace:
    """Return the `xp` that a problem is given on a family, such as "jax", "torch" or "numpy".

    The framework is set to make floats of `dtype`, as it is in a worker.
    """
    families = {it.family.name: it.family for it in BACKENDS.values() if it.family.has_xp}
    families.pop("numba")  # its xp only traces
    if framework not in families:
        raise ValueError(f"the framework must be one of {', '.join(families)}, not {framework!r}")
    if dtype not in families[framework].dtypes or device not in families[framework].devices:
        raise ValueError(f"{framework} has no xp in {dtype!r} on {device!r}")
    if families[framework].packages:
        _require_here(families[framework])
    [backend] = references_for(framework)
    return load_adapter(Settings(backend, dtype, keeps_threads=True, device=device)).xp


def _require_here(family: Family) -> None:
    # A gate's base may call `xp_of` under an interpreter that lacks the libraries of this module.
    from gradmark.backends.environments.installed import installation_of

    installation = installation_of(family)
    if installation.lack:
        raise ImportError(installation.lack)
    if installation.overlay:
        python = str(installation.overlay.lasting_python)
        raise ImportError(Diagnostic("module-is-in-an-overlay", family=family.name, python=python))
