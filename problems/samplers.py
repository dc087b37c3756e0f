"""A NumPyro sampler's potential, the negative log density that it differentiates at each step."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradmark.problems.arguments import position_names
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees

LATENT = "latent"  # the name of the potential's first argument
Call = tuple[Function, Sequence[Any], Mapping[str, Any]]


def is_kernel(value: Any) -> bool:
    """Whether it is something that `numpyro.infer.MCMC` takes."""
    mcmc = sys.modules.get("numpyro.infer.mcmc")
    return mcmc is not None and isinstance(value, mcmc.MCMCKernel)


def is_hamiltonian(value: Any) -> bool:
    hmc = sys.modules.get("numpyro.infer.hmc")
    return hmc is not None and isinstance(value, hmc.HMC)


def uses_forward_mode(value: Any) -> bool:
    return is_hamiltonian(value) and bool(value._forward_mode_differentiation)


def given_point(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What stands in place of a model's arguments, for a kernel that has no model."""
    if len(args) != 1 or kwargs:
        raise ProblemError(
            "a kernel with a potential_fn needs one argument after it: the init_params of its run"
        )
    return args[0]


def potential_call(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """The potential and its arguments: a point where the kernel could start, and then the data."""
    if not is_hamiltonian(kernel):
        raise ProblemError(f"the kernel must be NUTS or HMC, and is {type(kernel).__name__}")
    if kernel.model is None:
        return kernel._potential_fn, [given_point(args, kwargs)], {}
    point, potential_for = _initialised(kernel, args, kwargs)
    data = (tuple(args), dict(kwargs))
    held = _needed_as_constants(potential_for, point, data)
    potential = _holding(held, potential_for)
    _name_after(kernel.model, potential, len(args), kwargs)
    open_args, open_kwargs = with_leaves(data, dict.fromkeys(held))
    return potential, [point, *open_args], open_kwargs


def _initialised(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """A point where the potential is finite, and what makes the potential of the data."""
    import jax
    from numpyro.infer.util import initialize_model

    try:
        found = initialize_model(
            jax.random.key(0),
            kernel.model,
            init_strategy=kernel._init_strategy,
            dynamic_args=True,
            model_args=tuple(args),
            model_kwargs=dict(kwargs),
            forward_mode_differentiation=uses_forward_mode(kernel),
        )
    except Exception as error:
        raise ProblemError(
            f"NumPyro cannot start the model with these arguments ({type(error).__name__}: {error})"
        ) from error
    return found.param_info.z, found.potential_fn


def _needed_as_constants(potential_for: Function, point: Any, data: trees.Tree) -> dict[str, Any]:
    """The leaves that cannot be traced, by path: those that give a shape, or go to NumPy."""
    import jax

    leaves = dict(trees.with_paths("", data))

    def can_trace(arrays: dict[str, Any]) -> bool:
        def potential(point: Any, traced: dict[str, Any]) -> Any:
            args, kwargs = with_leaves(data, traced)
            return potential_for(*args, **kwargs)(point)

        try:
            jax.eval_shape(potential, point, arrays)
        except Exception:  # noqa: BLE001 - the model ran on the arrays themselves
            return False
        return True

    arrays = {at: leaf for at, leaf in leaves.items() if isinstance(leaf, np.ndarray | jax.Array)}
    if not can_trace(arrays):
        arrays = {at: array for at, array in arrays.items() if can_trace({at: array})}
    return {at: leaf for at, leaf in leaves.items() if at not in arrays}


def _holding(held: Mapping[str, Any], potential_for: Function) -> Function:
    def potential(point: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_leaves((args, kwargs), held)
        return potential_for(*args, **kwargs)(point)

    return potential


def with_leaves(data: trees.Tree, new: Mapping[str, Any]) -> trees.Tree:
    """With other leaves at some paths."""
    if not new:
        return data
    return trees.rebuild(data, [new.get(at, leaf) for at, leaf in trees.with_paths("", data)])


def _name_after(
    model: Function, potential: Function, count: int, kwargs: Mapping[str, Any]
) -> None:
    """So that a run shows the model's name, its source and the names of its arguments."""
    names = position_names(model, count, {LATENT: None, **kwargs})
    first = f"{LATENT}_sites" if LATENT in kwargs else LATENT
    kind = inspect.Parameter
    parameters = [kind(name, kind.POSITIONAL_ONLY) for name in (first, *names)]
    keywords = [kind(name, kind.KEYWORD_ONLY) for name in kwargs]
    vars(potential)["__signature__"] = inspect.Signature([*parameters, *keywords])
    if inspect.isfunction(model):
        vars(potential)["__wrapped__"], potential.__name__ = model, model.__name__
