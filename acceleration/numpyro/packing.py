"""A sampler's state with all its latent sites in one vector.

NumPyro's integrator and its tree treat each site's array by itself, and on a processor most of a
step goes on starting those small operations. With one array there are far fewer, both to run and
to compile. The arithmetic and the random numbers are the same.
"""

from typing import Any

import jax
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import HMCState

SITE = "all latent sites"
_OF_SITES = "z", "z_grad", "r"
_OF_BLOCKS = "inverse_mass_matrix", "mass_matrix_sqrt", "mass_matrix_sqrt_inv", "mm_state"


def can_pack(state: HMCState) -> bool:
    """Whether the mass matrix is a single block, with the sites in the vector's own order."""
    if len({leaf.dtype for leaf in jax.tree.leaves(state.z)}) != 1:
        return False
    mass = state.adapt_state.inverse_mass_matrix
    if isinstance(mass, dict):
        return type(state.z) is dict and [*mass] == [tuple(sorted(state.z))]
    return True


def is_packed(sites: Any) -> bool:
    return isinstance(sites, dict) and SITE in sites


def packed(state: HMCState) -> HMCState:
    """That of a model with one site."""
    vectors = {name: {SITE: ravel_pytree(tree)[0]} for name, tree in _by_site(state).items()}
    return state._replace(**vectors, adapt_state=_with_block(state.adapt_state, (SITE,)))


def unpacked(state: HMCState, sites: Any) -> HMCState:
    """With each vector in the form of `sites`."""
    unravel = ravel_pytree(sites)[1]
    trees = {name: unravel(vector[SITE]) for name, vector in _by_site(state).items()}
    names = tuple(sorted(sites)) if isinstance(sites, dict) else ()
    return state._replace(**trees, adapt_state=_with_block(state.adapt_state, names))


def _by_site(state: HMCState) -> dict[str, Any]:
    fields = {name: getattr(state, name) for name in _OF_SITES}
    return {name: tree for name, tree in fields.items() if tree is not None}


def _with_block(adaptation: Any, sites: tuple[str, ...]) -> Any:
    """For a model, NumPyro keeps each block of the mass matrix under the names of its sites."""
    if not isinstance(adaptation.inverse_mass_matrix, dict):
        return adaptation
    (old,) = adaptation.inverse_mass_matrix
    return adaptation._replace(**{it: {sites: getattr(adaptation, it)[old]} for it in _OF_BLOCKS})
