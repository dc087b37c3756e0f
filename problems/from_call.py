"""A problem made of a function and the arguments that it is called with, for `gradmark.measure`."""

import inspect
import itertools
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gradmark.diagnostics import Diagnostic
from gradmark.problems import frameworks, models, samplers
from gradmark.problems.arguments import (
    Wrt,
    argument_names,
    name_of,
    position_names,
    require_callable_with,
    wrt_names,
)
from gradmark.problems.definition import Function, Implementation, Inputs, Problem
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.to_numpy import float_dtype, without_networks
from gradmark.problems.models import SELF
from gradmark.problems.torch_compiled import uncompiled
from gradmark.problems.types import CalleeKind


@dataclass(frozen=True)
class GivenCall:
    problem: Problem
    framework: str
    dtype: str
    device: str
    kind: CalleeKind


def problem_of(
    f: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    wrt: Wrt | None,
    has_aux: bool | None,
    batch: Wrt,
    keep_dtypes: bool,
) -> GivenCall:
    """Without `wrt`, it is the model's parameters if `f` is a model, or else the first argument."""
    kind = _kind(f)
    if kind == "sampler":
        f, args, kwargs = samplers.potential_call(f, args, kwargs)
    functions = {name: uncompiled(each) for name, each in _alternatives(f).items()}
    for name, function in functions.items():
        require_callable_with(name, function, args, kwargs, "measure")
    positions = position_names(next(iter(functions.values())), len(args), kwargs)
    inputs: Inputs = dict(zip(positions, map(uncompiled, args), strict=True)) | dict(kwargs)
    model, calls = models.shared_model(functions)
    if model is not None:
        inputs[SELF] = model
    names = wrt_names(wrt, positions, inputs, "measure")
    usings = _frameworks_of(functions, inputs)
    framework = next(iter(usings.values()))
    implementations = [
        Implementation(
            name,
            _by_name(calls[name], functions[name], positions, [*kwargs], [*inputs]),
            "variant",
            usings[name],
            has_aux=has_aux,
        )
        for name in functions
    ]
    note = _overlooked_model(functions, inputs, names[0]) if wrt is None else None
    plain = without_networks(inputs)
    dtype, own_dtypes = _dtypes(plain, names, framework)
    problem = Problem(
        " vs ".join(functions),
        partial(_given, inputs, note),
        names,
        {},
        (),
        implementations,
        own_dtypes=own_dtypes if keep_dtypes else {},
        batch=argument_names("batch", batch, positions, inputs),
    )
    return GivenCall(problem, framework, dtype, _device(plain), kind)


def _kind(f: Any) -> CalleeKind:
    if samplers.is_kernel(f):
        return "sampler"
    if models.has_parameters(getattr(f, "__self__", None)):
        return "method"
    return "model" if models.has_parameters(f) else "function"


def _frameworks_of(functions: Mapping[str, Function], inputs: Inputs) -> dict[str, str]:
    """The arguments decide. On NumPy's, a JAX and a PyTorch version may be alternatives."""
    if given := frameworks.of_values(inputs):
        return dict.fromkeys(functions, given)
    seen = {name: frameworks.of_function(function) for name, function in functions.items()}
    first = next(filter(None, seen.values()), "autograd")
    return {
        name: own if own and {own, first} == {"jax", "torch"} else first
        for name, own in seen.items()
    }


def _given(inputs: Inputs, note: Diagnostic | None, rng: Any) -> Inputs:
    if note:
        warnings.warn(UserWarning(note), stacklevel=1)  # which becomes a note on the cells
    return inputs


def _overlooked_model(
    functions: Mapping[str, Function], inputs: Inputs, wrt: str
) -> Diagnostic | None:
    """Whoever has a model most likely wants its gradient, and not that of the data."""
    if models.has_parameters(inputs[wrt]):
        return None
    others = itertools.chain(inputs.values(), *map(frameworks.referred_to, functions.values()))
    if not any(map(models.has_parameters, others)):
        return None
    return Diagnostic("overlooked-model", wrt=wrt)


def _alternatives(f: Any) -> dict[str, Function]:
    if isinstance(f, Problem):
        raise ProblemError(f"{f.name} has its inputs already: use gradmark.run({f.name})")
    if not isinstance(f, Mapping):
        if callable(f):
            return {name_of(f): f}
        raise ProblemError(
            f"f is a {type(f).__name__}, and must be a function: write gradmark.measure(loss, "
            f"params, x), and not gradmark.measure(loss(params, x))"
        )
    if not f or not all(isinstance(name, str) and name and callable(f[name]) for name in f):
        raise ProblemError(
            'alternatives are functions by name, as in gradmark.measure({"old": f, "new": g}, x)'
        )
    return dict(f)


def _by_name(
    call: Function, written: Function, positions: list[str], keywords: list[str], names: list[str]
) -> Function:
    """A function of the inputs by name, which shows the user's own name, source and line."""
    leading = [SELF, *positions] if SELF in names else positions

    def function(**inputs: Any) -> Any:
        return call(
            *[inputs[name] for name in leading], **{name: inputs[name] for name in keywords}
        )

    while isinstance(written, partial):
        written = written.func
    method = models.called_method(written)
    source = inspect.unwrap(getattr(method, "__func__", method))
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__doc__ = None
    if inspect.isfunction(source):
        vars(function)["__wrapped__"], function.__doc__ = source, source.__doc__
    return function


def _dtypes(inputs: Inputs, wrt: Sequence[str], framework: str) -> tuple[str, dict[str, str]]:
    """The cell's dtype, which most of the variables have; and the floats that have another."""
    jax = sys.modules.get("jax") if framework == "jax" else None
    widest = "float32" if jax and not jax.config.jax_enable_x64 else "float64"
    dtypes, counts = {}, Counter[str]()
    for name, tree in inputs.items():
        for path, leaf in trees.with_paths(name, tree):
            if (dtype := float_dtype(leaf)) and not isinstance(leaf, np.generic):
                dtypes[path] = widest if dtype == "float64" else dtype
                counts[dtypes[path]] += int(np.prod(leaf.shape)) if name in wrt else 0
    usual = max(counts, key=counts.__getitem__, default=widest)
    if jax and "float64" in counts:  # JAX holds float64 only in a cell of that dtype
        usual = "float64"
    return usual, {path: dtype for path, dtype in dtypes.items() if dtype != usual}


def _device(inputs: Inputs) -> str:
    devices = {str(getattr(leaf, "device", "")) for leaf in trees.leaves(inputs)}
    return "cuda" if any(each.startswith("cuda") for each in devices) else "cpu"
