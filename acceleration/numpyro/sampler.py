"""`accelerate` for a kernel of NumPyro's `MCMC`."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from numpyro.handlers import condition
from numpyro.infer import HMC

from gradmark.acceleration.numpyro import starting
from gradmark.acceleration.numpyro.hamiltonian import (
    Accelerated,
    accelerated_class,
    packs,
    potential_maker,
)
from gradmark.acceleration.numpyro.potential import Data, Kernels, Potential
from gradmark.acceleration.reasons import reason_for
from gradmark.acceleration.report import Report
from gradmark.compiler.errors import ExplainedError
from gradmark.problems.errors import ProblemError
from gradmark.problems.samplers import given_point


def accelerated(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A new kernel with the same options, and a `report`."""
    new = _plain_copy(kernel)
    try:
        with warnings.catch_warnings(action="ignore"):  # the run gives them
            kernels, new.report = _tried(_plain_copy(kernel), args, kwargs)
    except ProblemError as error:
        new.report = Report.left(str(error))
    except Exception as error:  # noqa: BLE001 - the sampler is as good as it was
        new.report = Report.left(reason_for(error))
    if new.report.accelerated:
        new.__class__, new.kernels = accelerated_class(new.__class__), kernels
    return new


def _plain_copy(kernel: Any) -> Any:
    """One that has not run."""
    new = copy.copy(kernel)
    if isinstance(new, Accelerated):
        del new.kernels
        new.__class__ = new.plain_class
    if isinstance(new, HMC):
        new._init_fn = new._sample_fn = None
        if isinstance(new._inverse_mass_matrix, dict):  # which a run adds to
            new._inverse_mass_matrix = dict(new._inverse_mass_matrix)
    return new


def _tried(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kernels, Report]:
    name = type(kernel).__name__
    if not isinstance(kernel, HMC):
        raise ExplainedError(
            f"{name} is neither NUTS nor HMC. If it has one of those inside, accelerate that"
        )
    if type(kernel)._init_state is not HMC._init_state:
        raise ExplainedError(f"{name} makes its potential in a way of its own")
    if kernel.model is None:
        return _tried_at(jax.tree.map(jax.numpy.asarray, given_point(args, kwargs)), kernel)
    data = tuple(args), dict(kwargs)
    sites = _first_draw(kernel, data)
    potential = potential_maker(kernel)(*args, **kwargs)
    if starting.is_finite(jax.jit(potential)(sites)):
        kernels, report = _tried_at(sites, kernel, data)
        # The gradient is slow to compile, so it is tested only if it may have prevented the race.
        if report.time_ratio or _has_finite_gradient(potential, sites, kernel):
            return kernels, report
    return _tried_at(_start(kernel, data), kernel, data)


def _tried_at(sites: Any, kernel: Any, data: Data = ((), {})) -> tuple[Kernels, Report]:
    if not jax.tree.leaves(sites):
        raise ExplainedError("the model has no continuous latent site")
    kernels = Kernels(sites, data, kernel._forward_mode_differentiation)
    return kernels, kernels.potential(potential_maker(kernel), data, sites, packs(kernel))[1]


def _start(kernel: Any, data: Data) -> Any:
    """NumPyro searches, slowly, for a point where the potential and its gradient are finite."""
    return kernel._init_state(jax.random.key(0), *data, None).z


def _first_draw(kernel: Any, data: Data) -> Any:
    """If NumPyro cannot sum out the discrete sites, they are held, as a Gibbs kernel holds them."""
    with starting.Unscored():
        try:
            return _start(kernel, data)
        except (ImportError, RuntimeError, ValueError):
            discrete = starting.discrete_draws(kernel.model, data)
            if not discrete:
                raise
        kernel._model = condition(kernel.model, discrete)
        return _start(kernel, data)


def _has_finite_gradient(potential: Potential, sites: Any, kernel: Any) -> bool:
    gradient = jax.jacfwd if kernel._forward_mode_differentiation else jax.grad
    return starting.is_finite(jax.jit(gradient(potential))(sites))
