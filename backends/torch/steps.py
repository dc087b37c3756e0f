"""A training step in PyTorch. An optimiser refers to the very parameters that it was made for, so
the step gets the problem's own objects, and their contents are put back before each call."""

import copy
import gc
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any, final

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.overrides import TorchFunctionMode

from gradmark.backends import first_loss
from gradmark.backends.adapter import Adapter, Call, Precision
from gradmark.backends.operators.arguments import placed
from gradmark.backends.operators.step import UNLISTED, StepRunner, StepSpec, by_path
from gradmark.problems.definition import Inputs
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.to_numpy import without_networks
from gradmark.problems.inputs.torch_modules import is_module, tensor_dicts
from gradmark.problems.inputs.values import is_array, is_float

_SCHEDULES = LRScheduler, torch.amp.GradScaler


def _takes_a_gradient(func: Any, kwargs: Any) -> bool:
    asks = func in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
    return asks and not (kwargs or {}).get("create_graph")  # such a one is part of the loss


class UntilFirstGradient(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _takes_a_gradient(func, kwargs):
            raise first_loss.Found(trees.leaves(args[0])[0])
        return func(*args, **(kwargs or {}))


class CountingGradients(TorchFunctionMode):
    def __init__(self, tally: first_loss.Tally) -> None:
        super().__init__()
        self._tally = tally

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._tally.count += _takes_a_gradient(func, kwargs)
        return func(*args, **(kwargs or {}))


class LiveState:
    """Every call starts with the inputs' first values, and with each optimiser as it was after one
    step, when it has made its own tensors."""

    def __init__(self, adapter: Adapter, spec: StepSpec) -> None:
        self._inputs = _live_inputs(adapter, spec)
        modules = [each for each in self._inputs.values() if is_module(each)]
        self._dicts = [(held, dict(held)) for each in modules for held in tensor_dicts(each)]
        self._copies = trees.leaves(spec.point.inputs)  # a point holds copies of the optimisers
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
        self.is_settled = False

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


@final
class LiveStep(StepRunner):
    def __init__(self, adapter: Adapter, spec: StepSpec, state: LiveState) -> None:
        self._adapter, self._spec, self._state = adapter, spec, state
        self._staged = adapter.staged(spec.signature.function)

    def prepare(self) -> Call:
        adapter, state = self._adapter, self._state
        if not state.is_settled:
            with adapter.holding_draws() if self._spec.point.is_random else nullcontext():
                adapter.restart_draws()
                self._spec.signature.function(**self._arguments())
            state.settle()
        state.restore()
        call = adapter.wait(partial(self._staged, **self._arguments()))
        return (lambda: adapter.wait(call())) if adapter.asynchronous else call

    def after(self, result: Any) -> tuple[Any, dict[str, Any]]:
        return result, self._state.arrays()

    def precision(self) -> Precision:
        self.prepare()
        return self._adapter.precision_of(
            partial(self._spec.signature.function, **self._arguments())
        )

    def _arguments(self) -> Inputs:
        return {name: self._state.inputs[name] for name in self._spec.signature.wanted}


def _live_inputs(adapter: Adapter, spec: StepSpec) -> Inputs:
    """The problem's own objects, which are given the point's values."""
    point = spec.point.cast(adapter.settings.dtype)
    if not spec.make_inputs:
        arguments = spec.signature.put(point)
        return spec.signature.inputs(arguments.variables, arguments.constants)
    inputs = {name: tree for name, tree in spec.make_inputs().items() if name in point.inputs}

    def filled(own: Any, value: Any, dtype: str | None, is_variable: bool) -> Any:
        if not is_array(value):
            return own
        if not isinstance(own, torch.Tensor):
            return placed(adapter, value, dtype).requires_grad_(is_variable and is_float(value))
        own.data = placed(adapter, value, dtype)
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
