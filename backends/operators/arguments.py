"""From a point's inputs to the arguments of a user's function, on a backend."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators import outputs
from gradmark.backends.operators.outputs import Split
from gradmark.backends.types import Arrays, Call, Objective
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.dtypes import HALF
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.networks import Network
from gradmark.problems.inputs.values import SEED, InputValues, NumpyArray, is_array, is_float
from gradmark.problems.signatures import signature
from gradmark.problems.types import Array


@dataclass(frozen=True)
class Arguments:
    """A point's arrays on a backend. Data are arguments, or a compiler would fold them in."""

    variables: Arrays
    constants: Arrays
    seeds: Arrays = ()  # the tangents or the cotangent, unless a rule takes them as constants

    @property
    def arrays(self) -> Arrays:
        return *self.variables, *self.constants, *self.seeds

    def mapped(self, change: Callable[[Array], Array]) -> "Arguments":
        groups = self.variables, self.constants, self.seeds
        return Arguments(*(tuple(map(change, group)) for group in groups))


@dataclass(frozen=True)
class _Slot:
    """One of the arrays that a function is given."""

    position: int  # among the leaves of its inputs
    input_name: str
    is_variable: bool
    is_tracked: bool  # the function itself differentiates for it


class Signature:
    """Where the variables, the other arrays and the static values go in one function's call."""

    def __init__(
        self,
        adapter: Adapter,
        implementation: Implementation,
        point: InputValues,
        seed: str | None = None,
    ) -> None:
        self.adapter = adapter
        self.original = self  # that of the function as its author wrote it
        is_rule = implementation.kind == "rule"
        extra = {seed: SEED} if seed and is_rule else {}
        self._wanted = wanted_inputs(implementation, point, extra)
        self._is_seeded = bool(seed) and not is_rule
        self._has_aux, self._wants_loss = implementation.has_aux, point.wants_loss
        # It is shown a result that is not one array, and the arrays in it that are differentiated.
        self.on_result: Callable[[Any, list[Array]], None] | None = None

        function = implementation.function
        if implementation.takes_xp:
            function = partial(function, adapter.xp)
        self.function = adapter.parts.user_code.under_options(function)

        self._networks = {
            name: (network, network.assembler())
            for name, network in point.networks.items()
            if name in self._wanted and _is_given_whole(network, adapter, implementation)
        }
        self._states = [network.state_name for network, _ in self._networks.values()]
        self._names = list(dict.fromkeys([*point.wrt, *self._wanted.values(), *self._states]))

        model = {name: point.inputs[name] for name in self._names}
        self._build = trees.builder(model)
        self._slots = self._find_slots(point, is_native=implementation.using is not None)
        self._variable_count = sum(slot.is_variable for slot in self._slots)
        self._positions = [slot.position for slot in self._slots]
        self._static = trees.leaves(model)
        for at in self._positions:
            self._static[at] = None

    def _find_slots(self, point: InputValues, is_native: bool) -> list[_Slot]:
        """The variables come first."""
        named = [(name, leaf) for name in self._names for leaf in trees.leaves(point.inputs[name])]
        slots = [
            _Slot(
                position,
                name,
                is_variable=name in point.wrt and is_float(leaf),
                is_tracked=is_native and name in point.tracked and is_float(leaf),
            )
            for position, (name, leaf) in enumerate(named)
            if is_array(leaf) or self.adapter.parts.user_code.takes_as_array(leaf)
        ]
        return sorted(slots, key=lambda slot: not slot.is_variable)

    @property
    def wanted(self) -> list[str]:
        """The inputs that the function takes."""
        return list(self._wanted.values())

    def positions_of(self, names: Container[str]) -> list[int]:
        """Where those inputs' arrays are among the constants."""
        constants = self._slots[self._variable_count :]
        return [at for at, slot in enumerate(constants) if slot.input_name in names]

    def paths(self, inputs: Inputs) -> list[str]:
        """Of the arrays that the function is given."""
        paths = [path for name in self._names for path, _ in trees.with_paths(name, inputs[name])]
        return [paths[at] for at in self._positions]

    def arrays(self, inputs: Inputs) -> list[Any]:
        """The arrays that the function is given: the variables, then the others."""
        leaves = trees.leaves([inputs[name] for name in self._names])
        return [leaves[at] for at in self._positions]

    def put(self, point: InputValues) -> Arguments:
        adapter, dtypes = self.adapter, [point.dtype] * len(self._slots)
        if point.own_dtypes:
            of_leaves = point.dtypes_of(self._names)
            dtypes = [of_leaves[at] for at in self._positions]
        arrays = [*map(partial(placed, adapter), self.arrays(point.inputs), dtypes)]
        seeds = point.seeds if self._is_seeded else ()
        placed_seeds = tuple(placed(adapter, each, point.dtype) for each in seeds)
        return self.from_arrays(*adapter.wait((arrays, placed_seeds)))

    def from_arrays(self, arrays: list[Any], seeds: Arrays = ()) -> Arguments:
        track = self.adapter.parts.user_code.track
        given = tuple(
            track(array) if slot.is_tracked else array
            for array, slot in zip(arrays, self._slots, strict=True)
        )
        return Arguments(given[: self._variable_count], given[self._variable_count :], seeds)

    def take(self, inputs: Inputs) -> Arguments:
        """From inputs that are on the backend already."""
        return self.from_arrays(self.arrays(inputs))

    def changed(self, arguments: Arguments, original: InputValues) -> bool:
        """Whether a call has written into its inputs. A network may do so to its state."""
        now, then = [*arguments.variables, *arguments.constants], self.arrays(original.inputs)
        return any(
            not _is_equal(self.adapter.get(array), before)
            for array, before, slot in zip(now, then, self._slots, strict=True)
            if is_array(before) and slot.input_name not in self._states
        )

    def split(self, result: Any) -> Split:
        split = outputs.split(result, self._has_aux, self._wants_loss)
        if self.on_result:
            self.on_result(result, outputs.float_leaves(split.value))
        return split

    def as_written(self) -> Objective:
        """The function as one of flat tuples of arrays, which is what frameworks transform."""
        function, inputs = self.function, self.inputs
        return lambda variables, constants: function(**inputs(variables, constants))

    def objective(self) -> Objective:
        """It returns only what is differentiated, as one array."""
        written, xp = self.as_written(), self.adapter.xp

        def objective(variables: Arrays, constants: Arrays) -> Any:
            result = written(variables, constants)
            if hasattr(result, "dtype"):
                return result
            return outputs.as_one_array(xp, self.split(result).value)

        return objective

    def objective_with_aux(self) -> Objective:
        """The aux includes a network's new state, so that a compiler has to compute that too."""
        adapter, function = self.adapter, self.function
        stateful = [(name, it) for name, (it, _) in self._networks.items() if it.replaces_arrays]

        def objective(variables: Arrays, constants: Arrays) -> Split:
            inputs = self.inputs(variables, constants)
            result = function(**inputs)
            if hasattr(result, "dtype") and not stateful:
                return Split(result)
            value, aux = self.split(result)
            states = [network.arrays_of(inputs[name])[1] for name, network in stateful]
            given = {*map(id, constants)} if states else ()
            new = [leaf for state in states for leaf in state.values() if id(leaf) not in given]
            return Split(
                outputs.as_one_array(adapter.xp, value),
                adapter.parts.transforms.returnable((aux, new)),
            )

        return objective

    def direct_call(self, inputs: Inputs) -> Call:
        """The function with its arguments in place, and nothing of ours left to run."""
        bound = signature(self.function).bind(**inputs)
        return partial(self.function, *bound.args, **bound.kwargs)

    def inputs(self, variables: Arrays, constants: Arrays) -> Inputs:
        """What the function is given, by its arguments' names."""
        leaves = self._static.copy()
        for at, array in zip(self._positions, (*variables, *constants), strict=True):
            leaves[at] = array
        inputs = self._build(iter(leaves))
        for name, (network, assemble) in self._networks.items():
            inputs[name] = assemble({**inputs[name], **inputs[network.state_name]})
        return {argument: inputs[name] for argument, name in self._wanted.items()}


def _is_given_whole(network: Network, adapter: Adapter, implementation: Implementation) -> bool:
    """Code for a network's own framework gets the network. Any other gets its parameters."""
    if implementation.using is not None:
        return network.framework == implementation.using
    return network.framework == adapter.settings.backend.family.name and network.replaces_arrays


def placed(adapter: Adapter, leaf: Any, dtype: str | None) -> Any:
    """On the backend, if it is an array. `dtype` is what its floats are there."""
    if not is_array(leaf):
        return leaf
    is_half = dtype in HALF and leaf.dtype == np.float32
    return adapter.put_half(leaf, dtype) if dtype and is_half else adapter.put(leaf)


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
