"""NUTS or HMC, or a subclass of either, that steps with a kernel."""

from contextlib import suppress
from functools import cache
from typing import Any

import jax
from numpyro.infer import HMC
from numpyro.infer.hmc_util import euclidean_kinetic_energy
from numpyro.infer.util import ParamInfo
from numpyro.util import is_prng_key

from gradmark.acceleration.jax.context import is_tracer
from gradmark.acceleration.numpyro import starting
from gradmark.acceleration.numpyro.potential import Data, Kernels, PotentialFor
from gradmark.acceleration.numpyro.stepping import Stepper
from gradmark.acceleration.report import Report


class Accelerated(HMC):  # type: ignore[misc]
    """It overrides the one method in which HMC makes its potential and its first point."""

    report: Report
    plain_class: type
    kernels: Kernels
    _init_fn: Any

    def _init_state(
        self, rng_key: Any, model_args: Any, model_kwargs: Any, init_params: Any
    ) -> Any:
        is_new, has_chains = self._init_fn is None, not is_prng_key(rng_key)
        data = model_args, model_kwargs or {}
        start = None
        with suppress(Exception):  # NumPyro's own start then says what is wrong
            if self.kernels.are_for(data) and not is_tracer(rng_key):
                start = self._quick_start(rng_key, data, init_params)
        if start is None:
            start = super()._init_state(rng_key, model_args, model_kwargs, init_params)
        sites = start.z if isinstance(start, ParamInfo) else start
        self.kernels.remember(_of_one_chain(sites, has_chains), data)
        if is_new:
            stepper = Stepper(potential_maker(self), self.kernels, self._kinetic_fn, self._algo)
            self._init_fn, self._sample_fn = stepper.init, stepper.sample
        return start

    def _quick_start(self, rng_key: Any, data: Data, init_params: Any) -> ParamInfo | None:
        """The point that NumPyro tries first, or None if it would go on to another."""
        with starting.Unscored():
            start = super()._init_state(rng_key, *data, init_params)
        sites = start.z if isinstance(start, ParamInfo) else start
        if sites is None or isinstance(init_params, ParamInfo):
            return None
        has_chains = not is_prng_key(rng_key)
        one_chain = _of_one_chain(sites, has_chains)
        potential, _ = self.kernels.potential(potential_maker(self), data, one_chain, packs(self))
        if potential is None:
            return None
        start = starting.scored(potential, sites, has_chains)
        return start if starting.is_finite(start) else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class has no name to be imported by."""
        return _blank, (self.plain_class,), self.__getstate__()


@cache
def accelerated_class(plain: type) -> type[Accelerated]:
    bases = (Accelerated,) if plain is HMC else (plain, Accelerated)
    members = {"plain_class": plain, "__doc__": plain.__doc__, "__module__": __name__}
    return type(plain.__name__, bases, members)


def _blank(plain: type) -> Accelerated:
    return object.__new__(accelerated_class(plain))


def potential_maker(kernel: Any) -> PotentialFor:
    """That of a kernel that has been initialised."""
    if kernel.model is None:
        return lambda *args, **kwargs: kernel._potential_fn
    maker: PotentialFor = kernel._potential_fn_gen
    return maker


def packs(kernel: Any) -> bool:
    """Whether its options give it states that can be packed."""
    has_blocks = isinstance(kernel._dense_mass, list) or isinstance(
        kernel._inverse_mass_matrix, dict
    )
    return kernel._kinetic_fn is euclidean_kinetic_energy and not has_blocks


def _of_one_chain(sites: Any, has_chains: bool) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], sites) if has_chains else sites
