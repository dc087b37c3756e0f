"""A job's modules. A call sees each as the job has left it, and moves its state on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.operation import Operation
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function, Inputs
from gradmark.problems.inputs.networks import Named, Network


class JobModules:
    def __init__(self, networks: Mapping[str, Network]) -> None:
        self.networks = dict(networks)  # as they were in the latest call
        self._originals = dict(networks)
        self._own: Inputs = {}  # the objects that the job was given
        self._known: list[tuple[str, Any, Network]] = []  # by their names and settings
        self._next_states: dict[Operation, Function] = {}

    def make(self, inputs: Inputs) -> Inputs:
        """For a job to begin with."""
        self._own = {
            name: network.trainable(inputs[name], inputs[network.state_name])
            for name, network in self._originals.items()
        }
        if not self._known:
            for name, network in self._originals.items():
                self._known.append((name, network.settings_of(self._own[name]), network))
        return self._own

    def take(self, given: Inputs) -> Inputs:
        """The modules of a call: the job's own, unless it has given others."""
        modules = self._own | {
            name: given[name]
            for name, network in self._originals.items()
            if network.is_one(given.get(name))
        }
        self.networks = {name: self._network(name, module) for name, module in modules.items()}
        return modules

    def _network(self, name: str, module: Any) -> Network:
        """A job may have put the module in evaluation mode, or frozen a layer."""
        original = self._originals[name]
        settings = original.settings_of(module)
        for known_name, known_settings, network in self._known:
            if known_name == name and known_settings == settings:
                return network
        self._known.append((name, settings, network := original.of(name, module)))
        return network

    @contextmanager
    def advancing(
        self, modules: Inputs, operation: Operation, arguments: Arguments
    ) -> Iterator[None]:
        """Around a call, which works on stand-ins: their new state is put into the modules."""
        if not modules:
            yield
            return
        stand_ins = operation.signature.inputs(arguments.variables, arguments.constants)
        before = self._states(stand_ins)
        is_read = bool(operation.adapter.settings.backend.reads)  # so a call runs no module
        is_traced = any(
            before[name] and (is_read or self.networks[name].replaces_arrays) for name in before
        )
        after = self._next_state(operation, arguments) if is_traced else None
        yield
        for name, state in (after or self._states(stand_ins)).items():
            changed = {key: it for key, it in state.items() if it is not before[name].get(key)}
            if changed:
                self.networks[name].set_state(modules[name], changed)

    def _next_state(self, operation: Operation, arguments: Arguments) -> dict[str, Named]:
        """By a forward pass off the clock, since a derivative does not hand the state back."""
        signature = operation.signature

        def next_state(variables: Arrays, constants: Arrays) -> dict[str, Named]:
            signature.function(**(inputs := signature.inputs(variables, constants)))
            return self._states(inputs)

        if operation not in self._next_states:
            self._next_states[operation] = operation.adapter.staged(next_state)
        states = self._next_states[operation](arguments.variables, arguments.constants)
        return dict(operation.adapter.wait(states))

    def _states(self, inputs: Inputs) -> dict[str, Named]:
        return {
            name: network.arrays_of(inputs[name])[1]
            for name, network in self.networks.items()
            if network.is_one(inputs.get(name))
        }
