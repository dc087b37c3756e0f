"""A model that is itself the loss, or whose method is. It becomes an input of its own."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.nnx_modules import NnxModule
from gradmark.problems.inputs.to_numpy import float_dtype, to_numpy, without_networks
from gradmark.problems.inputs.torch_modules import TorchModule, is_module

SELF = "self"  # the input's name


def called_method(function: Function) -> Function:
    """What holds the code that calling `function` runs."""
    if is_module(function):
        return function.forward  # type: ignore[attr-defined, no-any-return]
    return function.__call__ if has_parameters(function) else function  # type: ignore[operator]


def shared_model(functions: Mapping[str, Function]) -> tuple[Any, dict[str, Function]]:
    """The model that the alternatives belong to, or None; and each as a function of it."""
    owners = {name: _owner(function) for name, function in functions.items()}
    if not all(owner is not None for owner in owners.values()):
        return None, dict(functions)
    first = next(iter(owners.values()))
    calls = {name: _unbound(function) for name, function in functions.items()}
    if all(owner is first for owner in owners.values()):
        return first, calls
    if is_module(first):
        tied = [_tied(name, owner, first) for name, owner in owners.items()]
        picks = [lambda models, at=at: models[at] for at in range(len(tied))]
        first = sys.modules["torch"].nn.ModuleList(tied)
    else:
        picks = [_rebuilder(name, owner, first) for name, owner in owners.items()]
    return first, {
        name: partial(_on_own_model, call, pick)
        for (name, call), pick in zip(calls.items(), picks, strict=True)
    }


def _on_own_model(call: Function, pick: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(pick(model), *args, **kwargs)


def _owner(function: Any) -> Any:
    if isinstance(function, partial):
        return _owner(function.func)
    candidates = getattr(function, "__self__", None), function
    return next(filter(has_parameters, candidates), None)


def has_parameters(value: Any) -> bool:
    if is_module(value):  # whose parameters may have no shape yet
        return any(it.requires_grad and it.is_floating_point() for it in value.parameters())
    equinox = sys.modules.get("equinox")
    is_equinox = equinox is not None and isinstance(value, equinox.Module)
    is_model = is_equinox or NnxModule.is_one(value)
    return is_model and not hasattr(value, "__func__") and bool(_parameters(value))


def _parameters(model: Any) -> dict[str, Any]:
    named = trees.with_paths("", without_networks({SELF: model})[SELF])
    return {path: leaf for path, leaf in named if float_dtype(leaf)}


def _unbound(function: Any) -> Function:
    """With the model as its first argument."""
    if isinstance(function, partial):
        inner, args, keywords = _unbound(function.func), function.args, function.keywords
        return lambda model, /, *rest, **more: inner(model, *args, *rest, **(keywords | more))
    if function is _owner(function):
        return lambda model, /, *args, **kwargs: model(*args, **kwargs)
    method: Function = function.__func__
    return method


def _matched(name: str, ours: Sequence[Any], theirs: Sequence[Any]) -> list[int]:
    """For each of our parameters, where its equal is among theirs. The names may differ."""
    spare, found = dict(enumerate(map(to_numpy, theirs))), []
    for array in map(to_numpy, ours):
        at = next((at for at, other in spare.items() if np.array_equal(array, other)), None)
        if at is None or len(ours) != len(theirs):
            raise ProblemError(
                f"{name} has other weights than the first alternative, so their results cannot be "
                f"compared: copy them, as with load_state_dict, or measure each model by itself"
            )
        found.append(at)
        del spare[at]
    return found


def _tied(name: str, module: Any, first: Any) -> Any:
    """A copy of a PyTorch module that has the very parameters of `first`."""
    (ours, state), theirs = TorchModule.arrays_of(module), TorchModule.arrays_of(first)[0]
    others = [theirs[key] for key in sorted(theirs)]
    places = _matched(name, [ours[key] for key in sorted(ours)], others)
    shared = {key: others[at] for key, at in zip(sorted(ours), places, strict=True)}
    return TorchModule.of(SELF, module).assembler()(shared | state)


def _rebuilder(name: str, model: Any, first: Any) -> Function:
    """A function that makes a JAX model of the parameters of one like `first`."""
    ours = [*_parameters(model).values()]
    places = _matched(name, ours, [*_parameters(first).values()])
    by_identity = {id(leaf): at for leaf, at in zip(ours, places, strict=True)}
    sources = [by_identity.get(id(leaf)) for leaf in trees.leaves(model)]

    def rebuild(moved: Any) -> Any:
        theirs = [*_parameters(moved).values()]
        pairs = zip(trees.leaves(model), sources, strict=True)
        return trees.rebuild(model, [leaf if at is None else theirs[at] for leaf, at in pairs])

    return rebuild
