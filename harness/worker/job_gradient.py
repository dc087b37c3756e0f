"""The `value_and_grad` that a workload is handed. Only the call itself is on the clock."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.arguments import placed, wanted_inputs
from gradmark.backends.operators.operation import Operation
from gradmark.checking.calls.examining import fault_in_job_call
from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.problems.definition import Implementation, Inputs
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.to_numpy import is_key, without_networks
from gradmark.problems.inputs.values import InputValues, dtype_for, is_array
from gradmark.worker.call_log import ArgumentSpec, CallLog, Form
from gradmark.worker.job_modules import JobModules


class JobGradient:
    def __init__(
        self,
        adapter: Adapter,
        implementation: Implementation,
        point: InputValues,
        options: Mapping[str, Any],
        modules: Sequence[str] = (),
    ) -> None:
        """`modules` names the networks that the job gets whole, and not as their parameters."""
        self.adapter, self.point = adapter, point
        self._modules = JobModules({name: point.networks[name] for name in modules})
        self._implementation, self._options = implementation, options
        wanted = [*point.wrt, *wanted_inputs(implementation, point)]
        states = [point.networks[name].state_name for name in modules if name in wanted]
        self._names = [*dict.fromkeys([*wanted, *states])]
        self._operations: dict[Hashable, Operation] = {}
        self._inputs: Inputs = {}
        self._last: tuple[Operation, Inputs] | None = None
        self.call_log = CallLog(adapter.compilations)
        self.unchecked_calls = 0

    def on(self, adapter: Adapter) -> "JobGradient":
        """A new one, which has compiled nothing."""
        return JobGradient(
            adapter, self._implementation, self.point, self._options, [*self._modules.networks]
        )

    def fresh_inputs(self) -> Inputs:
        """For a job to begin with: on the backend, and its own to write into."""
        self._inputs, inputs = self._placed_inputs(), self._placed_inputs()
        return inputs | self._modules.make(inputs)

    def _placed_inputs(self) -> Inputs:
        own = self.point.cast(self.adapter.settings.dtype).inputs
        inputs: Inputs = self.adapter.wait(trees.map_leaves(self._placed, own))
        return inputs

    def checked(self, **given: Any) -> tuple[Any, Any]:
        """Inputs that are not given stay the problem's, but a module is always the job's own."""
        self.adapter.wait(given)
        self.call_log.pause()
        result = self._call(given, check=True)
        self.call_log.resume()
        return result

    def unchecked(self, **given: Any) -> tuple[Any, Any]:
        """It keeps no log, which would grow with the calls and count as the job's memory."""
        self.unchecked_calls += 1
        return self._call(given, check=False)

    def last_call(self) -> tuple[Operation, InputValues]:
        assert self._last
        operation, given = self._last
        moved = trees.map_leaves(self.to_numpy, given)
        return operation, self._point_at(moved)

    def _point_at(self, inputs: Inputs) -> InputValues:
        networks = {**self.point.networks, **self._modules.networks}
        return replace(self.point, inputs=self.point.inputs | inputs, networks=networks)

    def _call(self, given: Inputs, check: bool) -> tuple[Any, Any]:
        modules = self._modules.take(given)
        given = without_networks(modules) | without_networks(given)
        inputs = self._inputs | {name: self._like_input(name, tree) for name, tree in given.items()}
        named = (pair for name in self._names for pair in trees.with_paths(name, inputs[name]))
        form = {path: ArgumentSpec.of(leaf) for path, leaf in named}
        operation = self._operation(form, inputs)
        arguments = operation.signature.take(inputs)
        with self._modules.advancing(modules, operation, arguments):
            call = operation.bind(arguments)
            result = self.call_log.time(call, form) if check else call()
        if check:
            self._last = operation, {name: inputs[name] for name in given}
            if fault := fault_in_job_call(operation.read(result), arguments.variables):
                cause = Diagnostic("job-call-faulty", call=self.call_log.calls, fault=fault)
                raise CellError("wrong", cause)
        value, arrays = self._on_backend(operation, result, arguments.variables)
        wrt = replace(self.point, inputs=inputs).wrt_tree
        gradient = trees.map_leaves(lambda leaf: next(arrays) if _is_float(leaf) else None, wrt)
        gradient = self._like_modules(gradient, inputs)
        self.adapter.wait((value, gradient))
        return value, gradient

    def _like_modules(self, gradient: trees.Tree, inputs: Inputs) -> trees.Tree:
        wrt, networks = self.point.wrt, self._modules.networks
        parts = []
        for name, part in zip(wrt, gradient if len(wrt) > 1 else [gradient], strict=True):
            network = networks.get(name)
            parts.append(network.as_gradient(part, inputs[network.state_name]) if network else part)
        return tuple(parts) if len(wrt) > 1 else parts[0]

    def _on_backend(self, operation: Operation, result: Any, variables: Any) -> tuple[Any, Any]:
        """The backend's own arrays if they will do, since a copy would count as its memory."""
        own = operation.gradient_arrays(result)
        if own is not None and all(
            getattr(got, "dtype", None) == like.dtype and "complex" not in str(like.dtype)
            for got, like in zip(own, variables, strict=True)
        ):
            return self._placed(np.array(self.adapter.get(result[0]))), iter(own)
        outcome = operation.read(result)
        copies = map(np.copy, outcome.derivative or [])  # a rule may hand out its buffer again
        return self._placed(np.array(outcome.value)), map(self._placed, copies)

    def _placed(self, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        dtype = self.adapter.settings.dtype
        return placed(self.adapter, np.asarray(leaf, dtype_for(leaf, dtype)), dtype)

    def to_numpy(self, leaf: Any) -> Any:
        return self.adapter.get(leaf) if hasattr(leaf, "dtype") and not is_key(leaf) else leaf

    def _like_input(self, name: str, tree: trees.Tree) -> trees.Tree:
        """In the order of the problem's own input, and an array wherever that has one."""
        if name not in self._inputs:
            known = list(self._inputs)
            raise ProblemError(Diagnostic("job-gives-unknown-input", name=name, inputs=known))

        def convert(like: Any, leaf: Any) -> Any:
            if isinstance(leaf, int | float | complex | np.generic):
                if is_array(like):
                    return self._placed(np.asarray(leaf, like.dtype))
                return leaf.item() if isinstance(leaf, np.generic) else leaf
            return self._placed(leaf)

        model = self.point.inputs[name]
        with contextlib.suppress(trees.StructureError):
            leaves = trees.leaves_like(model, tree)
            if len(leaves) == len(trees.leaves(tree)):
                return trees.rebuild(model, [*map(convert, trees.leaves(model), leaves)])
        return trees.map_leaves(lambda leaf: convert(None, leaf), tree)

    def _operation(self, form: Form, inputs: Inputs) -> Operation:
        """One for each set of static values, so that the framework's own cache meets new shapes."""
        values = tuple((path, None if it.is_array else it.key) for path, it in form.items())
        statics = values, tuple(map(id, self._modules.networks.values()))
        shapes = tuple(it.key for it in form.values())
        found = self._operations.get(statics) or self._operations.get((statics, shapes))
        if not found:
            as_numpy = trees.map_leaves(self.to_numpy, {name: inputs[name] for name in self._names})
            point = self._point_at(as_numpy)
            found = make_operation(
                self.adapter, self._implementation, point, "gradient", self._options
            )
            found.complete()
            self._operations[statics if found.fits_other_shapes else (statics, shapes)] = found
        return found


def _is_float(leaf: Any) -> bool:
    return any(kind in str(getattr(leaf, "dtype", "")) for kind in ("float", "complex"))
