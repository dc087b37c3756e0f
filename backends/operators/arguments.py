"""From a point's inputs to the arguments of a user's function, on a backend."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, Arrays, Call, Objective
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import SEED, InputValues, NumpyArray, is_array, is_float


@dataclass(frozen=True)
class Arguments:
    """A point's arrays on a backend. Data are arguments, or a compiler would fold them in."""

    variables: Arrays
    constants: Arrays
    seeds: Arrays = ()  # the tangents or the cotangent, unless a rule takes them as constants


class Signature:
    """Where the variables, the other arrays and the static values go in one function's call."""

    def __init__(
        self,
        adapter: Adapter,
        implementation: Implementation,
        point: InputValues,
        seed: str | None = None,
    ) -> None:
        self._adapter = adapter
        is_rule = implementation.kind == "rule"
        self._wanted = wanted_inputs(
            implementation, point, {seed: SEED} if seed and is_rule else {}
        )
        self._seeded = bool(seed) and not is_rule
        # Code for a framework gets the network itself; any other gets its parameters, by name.
        live = adapter.runs_networks and implementation.using is not None
        self._networks = [
            (name, network.state_name, *network.build())
            for name, network in point.networks.items()
            if live and name in self._wanted
        ]
        states = [state_name for _, state_name, *_ in self._networks]
        self._names = list(dict.fromkeys([*point.wrt, *self._wanted.values(), *states]))
        self._state_arrays = len(trees.leaves([point.inputs[name] for name in states]))
        self._function = implementation.function
        if implementation.using is None:
            self._function = partial(self._function, adapter.xp)

        model = {name: point.inputs[name] for name in self._names}
        leaves = trees.leaves(model)
        under_wrt = len(trees.leaves(point.wrt_trees))
        self._build = trees.builder(model)
        self._static = [None if is_array(leaf) else leaf for leaf in leaves]
        self._variable_slots = [at for at in range(under_wrt) if is_float(leaves[at])]
        array_slots = {at for at, leaf in enumerate(leaves) if is_array(leaf)}
        self._constant_slots = sorted(array_slots - set(self._variable_slots))
        owners = [name for name in self._names for _ in trees.leaves(model[name])]
        self._tracked = [
            live and owners[at] in point.tracked and is_float(leaves[at])
            for at in (*self._variable_slots, *self._constant_slots)
        ]

    def _arrays(self, point: InputValues) -> list[NumpyArray]:
        """The arrays that the function is given: the variables, then the others."""
        leaves = trees.leaves([point.inputs[name] for name in self._names])
        return [leaves[at] for at in (*self._variable_slots, *self._constant_slots)]

    def put(self, point: InputValues) -> Arguments:
        arrays, put = self._arrays(point), self._adapter.put
        seeds = tuple(map(put, point.seeds)) if self._seeded else ()
        return self._arguments(*self._adapter.wait(([*map(put, arrays)], seeds)))

    def _arguments(self, arrays: list[Any], seeds: Arrays = ()) -> Arguments:
        given = tuple(
            self._adapter.track(array) if tracked else array
            for array, tracked in zip(arrays, self._tracked, strict=True)
        )
        count = len(self._variable_slots)
        return Arguments(given[:count], given[count:], seeds)

    def take(self, inputs: Inputs) -> Arguments:
        """From inputs that are on the backend already."""
        leaves = trees.leaves([inputs[name] for name in self._names])
        return self._arguments(
            [leaves[at] for at in (*self._variable_slots, *self._constant_slots)]
        )

    def changed(self, arguments: Arguments, original: InputValues) -> bool:
        """Whether a call has written into its inputs. A network may do so to its buffers."""
        now = [*arguments.variables, *arguments.constants]
        pairs = list(zip(now, self._arrays(original), strict=True))[: len(now) - self._state_arrays]
        return not all(_is_equal(self._adapter.get(a), b) for a, b in pairs)

    def objective(self) -> Objective:
        """The function as one of flat tuples of arrays, which is what frameworks transform."""
        function, inputs = self._function, self._inputs
        return lambda variables, constants: function(**inputs(variables, constants))

    def direct_call(self, arguments: Arguments) -> Call:
        """The function with its arguments in place, and nothing of ours left to run."""
        inputs = self._inputs(arguments.variables, arguments.constants)
        bound = inspect.signature(self._function).bind(**inputs)
        return partial(self._function, *bound.args, **bound.kwargs)

    def _inputs(self, variables: Arrays, constants: Arrays) -> dict[str, Any]:
        leaves = self._static.copy()
        for at, array in zip(self._variable_slots, variables, strict=True):
            leaves[at] = array
        for at, array in zip(self._constant_slots, constants, strict=True):
            leaves[at] = array
        inputs = self._build(iter(leaves))
        for name, state_name, module, slots in self._networks:
            tensors = {**inputs[name], **inputs[state_name]}
            for held, key, source in slots:
                held[key] = tensors[source]
            inputs[name] = module
        return {argument: inputs[name] for argument, name in self._wanted.items()}


def _is_equal(one: NumpyArray, other: NumpyArray) -> bool:
    """Allowing for NaN takes copies, so it comes second."""
    return np.array_equal(one, other) or np.array_equal(one, other, equal_nan=True)


def wanted_inputs(
    implementation: Implementation, point: InputValues, extra: Mapping[str, str] | None = None
) -> dict[str, str]:
    """For each argument that the function is given, the input's name. `extra` offers more."""
    offered = {**{name: name for name in point.inputs if name.isidentifier()}, **(extra or {})}
    arguments = implementation.arguments
    for argument in arguments:
        variadic = argument.kind in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL)
        optional = argument.default is not argument.empty
        if not (variadic or argument.name in offered or optional):
            raise ProblemError(
                f"{implementation.name} takes {argument.name!r}, but the inputs are "
                f"{', '.join(offered)}: return it from the inputs function. Only a function "
                f"without using= takes xp, as its first argument"
            )
    if any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return offered
    return {each.name: offered[each.name] for each in arguments if each.name in offered}
