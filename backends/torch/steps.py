"""A training step in PyTorch. An optimiser refers to the very parameters that it was made for, so
the step gets the problem's own objects, and their contents are put back before each call."""

import copy
import gc
from collections.abc import Iterable
from typing import Any, final

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gradmark.backends.parts.steps import UNLISTED, LiveState, StepInputs, Steps, by_path
from gradmark.problems.definition import Inputs
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.to_numpy import without_networks
from gradmark.problems.inputs.torch_modules import is_module, tensor_dicts
from gradmark.problems.inputs.values import is_array, is_float

_SCHEDULES = LRScheduler, torch.amp.GradScaler


@final
class TorchSteps(Steps):
    _state: LiveState | None = None

    def live_state(self, inputs: StepInputs) -> LiveState:
        """A worker runs one step, though perhaps both compiled and not."""
        if self._state is None:
            self._state = _TorchState(inputs)
        return self._state


@final
class _TorchState(LiveState):
    """Every call starts with the inputs' first values, and with each optimiser as it was after one
    step, when it has made its own tensors."""

    def __init__(self, source: StepInputs) -> None:
        self._inputs = _live_inputs(source)
        modules = [each for each in self._inputs.values() if is_module(each)]
        self._dicts = [(held, dict(held)) for each in modules for held in tensor_dicts(each)]
        self._copies = trees.leaves(source.point.inputs)  # a point holds copies of the optimisers
        self._optimisers: list[Optimizer] = []
        self._schedules: list[Any] = []
        self._find_optimisers()
        for optimiser in self._optimisers:  # which gives its state the parameters' dtype
            if optimiser.state:
                optimiser.load_state_dict(optimiser.state_dict())
        self.inputs, self._idle = self._inputs, set[int]()
        self._tensors = [each for each in self._named().values() if isinstance(each, torch.Tensor)]
        for tensor in self._tensors:
            tensor.grad = None
        self._values = _with_copies(self._tensors)
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []
        self._objects: list[tuple[Any, Any]] = []

    def settle(self) -> None:
        """After the first step."""
        self._idle = {id(it) for it, values in self._values if torch.equal(it, values)}
        self._find_optimisers()
        for optimiser in self._optimisers:
            held = [*optimiser.state.values(), *optimiser.param_groups]
            self._dicts += [(each, _with_own_lists(each)) for each in held]
            own = (value for each in held for value in each.values())
            self._values += _with_copies(each for each in own if isinstance(each, torch.Tensor))
        leaves = [each for each in self._tensors if each.is_leaf]
        self._gradients = [(each, copy.deepcopy(each.grad)) for each in leaves]
        self._objects = [(each, copy.deepcopy(each.state_dict())) for each in self._schedules]
        self.is_settled = True

    def restore(self) -> None:
        for held, contents in self._dicts:
            held.update(_with_own_lists(contents))
        for tensor, values in self._values:
            tensor.data.copy_(values)
        for tensor, gradient in self._gradients:
            tensor.grad = None if gradient is None else gradient.clone()
        for each, state in self._objects:
            each.load_state_dict(copy.deepcopy(state))
        self.inputs = trees.map_leaves(lambda leaf: leaf, self._inputs)  # a step may assign to them

    def arrays(self) -> dict[str, Any]:
        named = self._named()
        paths = {id(leaf): path for path, leaf in named.items()}
        for optimiser in self._optimisers:
            for parameter, state in optimiser.state.items():
                owner = paths.get(id(parameter))
                named |= {f"the {key} of {owner}": value for key, value in state.items()}
        return named

    def _named(self) -> dict[str, Any]:
        """The inputs, and any other parameters that an optimiser has, unless the step left them."""
        named = by_path(self.inputs)
        known = {*map(id, named.values()), *self._idle}
        groups = (group for each in self._optimisers for group in each.param_groups)
        others = [each for group in groups for each in group["params"] if id(each) not in known]
        return named | {f"{UNLISTED} {at}": each for at, each in enumerate(others)}

    def _find_optimisers(self) -> None:
        """Wherever they are: among the inputs, in a closure, or global."""
        gc.collect()
        known = {*map(id, [*self._copies, *self._optimisers, *self._schedules])}
        found = [each for each in gc.get_objects() if id(each) not in known]
        self._optimisers += [each for each in found if issubclass(type(each), Optimizer)]
        self._schedules += [each for each in found if issubclass(type(each), _SCHEDULES)]


def _live_inputs(source: StepInputs) -> Inputs:
    """The problem's own objects, which are given the point's values."""
    if not source.make_own:
        return source.make_new()
    point = source.point.cast(source.dtype)
    inputs = {name: tree for name, tree in source.make_own().items() if name in point.inputs}

    def filled(own: Any, value: Any, dtype: str | None, is_variable: bool) -> Any:
        if not is_array(value):
            return own
        if not isinstance(own, torch.Tensor):
            return source.put(value, dtype).requires_grad_(is_variable and is_float(value))
        own.data = source.put(value, dtype)
        return own

    for name, tree in without_networks(inputs).items():
        given = trees.leaves(tree), trees.leaves(point.inputs[name]), point.dtypes_of([name])
        leaves = [filled(*each, name in point.wrt) for each in zip(*given, strict=True)]
        if name in inputs and name not in point.networks:
            inputs[name] = trees.rebuild(tree, leaves)
    return inputs


def _with_own_lists(state: dict[str, Any]) -> dict[str, Any]:
    """LBFGS appends to its history."""
    return {key: value.copy() if type(value) is list else value for key, value in state.items()}


def _with_copies(tensors: Iterable[torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(each, each.detach().clone()) for each in tensors if each.layout == torch.strided]
