"""A problem's workload: one whole job, and the `value_and_grad` that it is handed."""

import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.adapter import Adapter, Call
from gradmark.backends.arguments import wanted_inputs
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.operation import Operation
from gradmark.problems import trees
from gradmark.problems.definition import Implementation, Inputs, Problem
from gradmark.problems.errors import ProblemError
from gradmark.problems.loading import seed_globals
from gradmark.problems.point import Host, Point, dtype_for, is_array
from gradmark.results.details import Artifact
from gradmark.worker.ledger import Form, Ledger, Trait

LARGEST_ARRAY = 32 << 20
METERED_S = 3.0


class _EnoughError(BaseException):
    """Ends a job whose memory has been metered for long enough, whatever it catches."""


class Job:
    def __init__(
        self,
        adapter: Adapter,
        problem: Problem,
        implementation: Implementation,
        point: Point,
        options: Mapping[str, Any],
    ) -> None:
        self._adapter, self._problem, self._point = adapter, problem, point
        self._implementation, self._options = implementation, options
        self._names = [*dict.fromkeys([*point.wrt, *wanted_inputs(implementation, point).values()])]
        self._operations: dict[Any, Operation] = {}
        self._deadline = math.inf
        self.metered_whole = True

    def run(self) -> tuple[Ledger, Any]:
        job = self._bind()
        self._ledger.resume()
        result = self._adapter.wait(job())
        self._ledger.pause()
        return self._ledger, result

    def again(self) -> Call:
        """For the memory meter, which is slow: it stops a long job early."""
        job = self._bind()

        def metered() -> None:
            self._deadline, self.metered_whole = time.monotonic() + METERED_S, False
            with contextlib.suppress(_EnoughError):
                self._adapter.wait(job())
                self.metered_whole = True

        return metered

    def _bind(self) -> Call:
        adapter, workload = self._adapter, self._problem.hooks["workload"]
        seed_globals(0)
        self._inputs = adapter.wait(trees.map_leaves(self._placed, self._point.inputs))
        self._ledger = Ledger(adapter.compilations)
        wanted = wanted_inputs(workload, self._point, {"value_and_grad": ""})
        offered = self._inputs | {"value_and_grad": self.value_and_grad}
        return partial(workload.function, adapter.xp, **{name: offered[name] for name in wanted})

    def value_and_grad(self, **given: Any) -> tuple[Any, Any]:
        """Inputs that are not given stay the problem's. Only the call itself is on the clock."""
        adapter = self._adapter
        adapter.wait(given)
        self._ledger.pause()
        if time.monotonic() > self._deadline:
            raise _EnoughError
        if unknown := given.keys() - self._inputs.keys():
            raise ProblemError(
                f"value_and_grad was given {min(unknown)!r}, but the inputs are "
                f"{', '.join(self._inputs)}"
            )
        inputs = self._inputs | {name: self._adopted(name, tree) for name, tree in given.items()}
        form = {path: it for name in self._names for path, it in _described(name, inputs[name])}
        operation = self._operation(form, inputs)
        call = operation.bind(operation.signature.take(inputs))
        outcome = operation.read(self._ledger.time(call, form))
        stream = map(self._placed, outcome.derivative or [])
        wrt = replace(self._point, inputs=inputs).wrt_tree
        gradient = trees.map_leaves(lambda leaf: next(stream) if _is_float(leaf) else None, wrt)
        result = adapter.wait((self._placed(outcome.value), gradient))
        self._ledger.resume()
        return result[0], result[1]

    def _placed(self, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        return self._adapter.put(leaf.astype(dtype_for(leaf, self._adapter.settings.dtype)))

    def _adopted(self, name: str, tree: trees.Tree) -> trees.Tree:
        def adopt(leaf: Any) -> Any:
            if isinstance(leaf, float | np.floating) and name in self._point.wrt:
                leaf = np.asarray(leaf)
            return self._placed(leaf.item() if isinstance(leaf, np.generic) else leaf)

        return trees.map_leaves(adopt, tree)

    def _operation(self, form: Form, inputs: Inputs) -> Operation:
        """One for each set of static values, so that the framework's own cache meets new shapes."""
        statics = tuple((path, None if it.is_array else it.key) for path, it in form.items())
        shapes = tuple(it.key for it in form.values())
        found = self._operations.get(statics) or self._operations.get((statics, shapes))
        if not found:
            on_host = trees.map_leaves(self._on_host, {name: inputs[name] for name in self._names})
            point = replace(self._point, inputs=self._point.inputs | on_host)
            found = make_operation(
                self._adapter, self._implementation, point, "gradient", self._options
            )
            found.complete()
            self._operations[statics if found.fits_other_shapes else (statics, shapes)] = found
        return found

    def _on_host(self, leaf: Any) -> Any:
        return self._adapter.get(leaf) if hasattr(leaf, "dtype") else leaf

    def outputs(self, result: Any) -> dict[str, Any]:
        """The numbers and the arrays that the job returned, with those of its score."""
        found = _as_dict(self._problem.hooks["workload"], result, self._on_host)
        if score := self._problem.hooks.get("score"):
            offered = replace(self._point, inputs=self._point.inputs | found)
            given = {name: offered.inputs[name] for name in wanted_inputs(score, offered)}
            found |= _as_dict(score, score.function(**given), self._on_host)
        outputs, arrays, notes = {}, {}, []
        for name, value in found.items():
            if value.shape == () and value.dtype.kind in "fiub":
                outputs[name] = value.item() + 0
                notes += [f"its output {name} is {value}"] * (not np.isfinite(value))
            elif value.dtype.kind in "fciubU" and value.nbytes <= LARGEST_ARRAY:
                arrays[name] = asdict(Artifact.of(value))
            else:
                notes.append(f"its output {name} is not stored: it is over 32 MiB, or no array")
        finite = {name: number for name, number in outputs.items() if math.isfinite(number)}
        return {"outputs": finite, "arrays": arrays, "notes": notes}


def _as_dict(hook: Implementation, result: Any, on_host: Any) -> dict[str, Host]:
    if not isinstance(result, dict):
        raise ProblemError(
            f"{hook.name} returned a {type(result).__name__}: return a dict of numbers and arrays"
        )

    def as_array(value: Any) -> Host:
        try:
            return np.asarray(trees.map_leaves(on_host, value))
        except ValueError:  # ragged
            return np.empty(0, object)

    return {str(name): as_array(value) for name, value in result.items() if value is not None}


def _is_float(leaf: Any) -> bool:
    return any(kind in str(getattr(leaf, "dtype", "")) for kind in ("float", "complex"))


def _described(path: str, tree: trees.Tree) -> Any:
    if isinstance(tree, dict):
        for key, child in tree.items():
            yield from _described(f"{path}[{key!r}]", child)
    elif len(leaves := trees.leaves(tree)) == 1 and leaves[0] is tree:
        yield path, Trait.of(tree)
    else:
        for at, leaf in enumerate(leaves):
            yield f"{path}[{at}]", Trait.of(leaf)
