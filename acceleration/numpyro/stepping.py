"""NumPyro's own sampler, run with a kernel for its potential."""

from typing import Any

from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.hmc_util import euclidean_kinetic_energy
from numpyro.infer.util import ParamInfo

from gradmark.acceleration.jax.context import is_staging
from gradmark.acceleration.numpyro import packing
from gradmark.acceleration.numpyro.potential import Kernels, PotentialFor


class Stepper:
    """Its two methods stand for the two functions that NumPyro's `hmc` returns."""

    def __init__(
        self, potential_for: PotentialFor, kernels: Kernels, kinetic_fn: Any, algorithm: str
    ) -> None:
        self._potential_for, self._kernels = potential_for, kernels
        self._may_pack = kinetic_fn is euclidean_kinetic_energy  # another may read sites by name
        # Each call passes its potential where NumPyro expects the model's arguments.
        self._init, self._sample = hmc(
            potential_fn_gen=lambda potential: potential, kinetic_fn=kinetic_fn, algo=algorithm
        )

    def init(
        self, init_params: Any, *args: Any, model_args: Any, model_kwargs: Any, **options: Any
    ) -> HMCState:
        original = self._potential_for(*model_args, **(model_kwargs or {}))
        sites = init_params.z if isinstance(init_params, ParamInfo) else init_params
        unravel = ravel_pytree(sites)[1]

        def potential(z: Any) -> Any:
            """The search for a step size keeps it, and may later give it a packed point."""
            return original(unravel(z[packing.SITE]) if packing.is_packed(z) else z)

        return self._init(init_params, *args, model_args=(potential,), **options)

    def sample(self, state: HMCState, model_args: Any = (), model_kwargs: Any = None) -> HMCState:
        args, kwargs = model_args, model_kwargs or {}
        packs = self._may_pack and packing.can_pack(state)
        fast = None
        if is_staging():  # outside `jit` it is being debugged, and a kernel would only add tracing
            fast, _ = self._kernels.potential(self._potential_for, (args, kwargs), state.z, packs)
        if fast and packs:
            return packing.unpacked(self._sample(packing.packed(state), (fast,)), state.z)
        return self._sample(state, (fast or self._potential_for(*args, **kwargs),))
