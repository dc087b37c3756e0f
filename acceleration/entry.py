"""`gradmark.accelerate`."""

import sys
from collections.abc import Mapping
from typing import Any

from gradmark.acceleration.given import Given, given_call
from gradmark.acceleration.reasons import reason_for
from gradmark.acceleration.report import Report
from gradmark.acceleration.unchanged import Unchanged
from gradmark.errors import UsageError, require_a_supported_system
from gradmark.problems import frameworks
from gradmark.problems.arguments import Wrt


def accelerate(
    f: Any,
    /,
    *args: Any,
    wrt: Wrt | None = None,
    kwargs: Mapping[str, Any] | None = None,
    has_aux: bool | None = None,
) -> Any:
    """Return `f`, a JAX or PyTorch loss, with a faster value and gradient if gradmark can make one.

    The arguments are those of `measure`: `f(*args, **kwargs)` is a typical call, and `wrt` names
    what you differentiate for. `f` may also be NumPyro's NUTS or HMC, with the model's arguments.

    Use the result exactly as you used `f`. Its `report` has `accelerated`, `time_ratio` and
    `reason`. A kernel is used only if it agrees with the framework, and is 1.1× as fast.
    """
    require_a_supported_system()
    if _is_a_sampler(f):
        if wrt is not None or has_aux is not None:
            raise UsageError("a sampler takes no wrt or has_aux: give it the model's arguments")
        from gradmark.acceleration.numpyro import sampler

        return sampler.accelerated(f, args, dict(kwargs or {}))
    given = given_call(f, args, kwargs or {}, wrt, has_aux)
    try:
        return _accelerated(given)
    except UsageError:
        raise
    except Exception as error:  # noqa: BLE001 - the function is as good as it was
        return Unchanged(f, Report.left(reason_for(error)))


def _is_a_sampler(f: Any) -> bool:
    mcmc = sys.modules.get("numpyro.infer.mcmc")
    return mcmc is not None and isinstance(f, mcmc.MCMCKernel)


def _accelerated(given: Given) -> Any:
    """A framework is imported only for its own code."""
    framework = frameworks.of_values([given.args, given.kwargs]) or frameworks.of_function(given.f)
    if framework == "jax":
        from gradmark.acceleration.jax import function as jax_function

        return jax_function.accelerated(given)
    if framework == "torch":
        from gradmark.acceleration.torch import function as torch_function

        return torch_function.accelerated(given)
    reason = "it is written in neither JAX nor PyTorch, as far as its arguments and its code show"
    return Unchanged(given.f, Report.left(reason))
