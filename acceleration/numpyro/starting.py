"""Finding a sampler's first point without NumPyro's costly test of it.

NumPyro draws a point, and takes the potential's gradient there to see that it is finite. It does
that outside `jit`, so XLA compiles each operation alone, which is a quarter of a short run.
"""

from typing import Any

import jax
import numpy as np
from numpyro.distributions import Delta
from numpyro.handlers import seed, substitute, trace
from numpyro.infer import init_to_feasible
from numpyro.infer.util import ParamInfo
from numpyro.primitives import Messenger

from gradmark.acceleration.jax.context import is_tracer
from gradmark.acceleration.numpyro.potential import Data, Potential


class Unscored(Messenger):  # type: ignore[misc]
    """Under it a model draws as ever, but its density is constant, so the first point is taken."""

    def process_message(self, msg: Any) -> None:
        if msg["type"] != "sample" or isinstance(msg["fn"], Delta):  # NumPyro looks for those
            return
        msg["fn"] = msg["fn"].mask(False)
        if is_tracer(msg["value"]):
            msg["value"] = jax.lax.stop_gradient(msg["value"])


def discrete_draws(model: Any, data: Data) -> dict[str, Any]:
    """A value for each discrete latent site."""
    drawing = substitute(seed(model, 0), substitute_fn=init_to_feasible)
    return {
        name: site["value"]
        for name, site in trace(drawing).get_trace(*data[0], **data[1]).items()
        if site["type"] == "sample" and not site["is_observed"] and site["fn"].support.is_discrete
    }


def scored(potential: Potential, sites: Any, has_chains: bool) -> ParamInfo:
    """With the potential and its gradient there, from one compiled call."""
    score = jax.value_and_grad(potential)
    if has_chains:
        return ParamInfo(sites, *jax.jit(lambda chains: jax.lax.map(score, chains))(sites))
    return ParamInfo(sites, *jax.jit(score)(sites))


def is_finite(tree: Any) -> bool:
    """False if that cannot be known yet."""
    return all(not is_tracer(leaf) and np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))
