"""Which framework a function is written for, where its author has not said."""

import contextlib
import inspect
from collections.abc import Iterator
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from gradmark.problems.definition import Function, Implementation, Inputs, Problem
from gradmark.problems.inputs import trees
from gradmark.problems.signatures import signature

_BY_PACKAGE = {
    **dict.fromkeys("jax jaxlib flax equinox optax numpyro diffrax".split(), "jax"),
    **dict.fromkeys(["torch", "transformers"], "torch"),
    "autograd": "autograd",
    "casadi": "casadi",
    "numba": "numba",
    "tensorflow": "tensorflow",
}
MAX_HELPERS = 200


def with_inferred_frameworks(problem: Problem) -> Problem:
    """A function whose first argument is one of the inputs takes no `xp`."""
    doubtful = [
        each for each in problem.implementations if each.takes_xp and _first_argument(each) != "xp"
    ]
    inputs = _some_inputs(problem) if doubtful else {}
    usings = {}
    for each in doubtful:
        if _first_argument(each) in inputs:
            using = of_function(each.function) or of_values(inputs)
            usings[each.name] = using or ("numpy" if each.kind == "rule" else None)
    return problem.with_frameworks(usings)


def of_values(tree: trees.Tree) -> str | None:
    """That of the first array or model in it that belongs to one."""
    classes = (kind for leaf in trees.leaves(tree) for kind in type(leaf).__mro__)
    return next(filter(None, (_of_module(kind.__module__) for kind in classes)), None)


def of_function(function: Function) -> str | None:
    """That of the first thing that it, or a helper that it calls, refers to."""
    for value in referred_to(function):
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if found := _of_module(str(home)) or of_values([value]):
            return found
    return None


def referred_to(function: Function) -> Iterator[Any]:
    """The function, and then what it and its helpers refer to."""
    waiting, seen = [function], set[int]()
    while waiting and len(seen) < MAX_HELPERS:
        if id(value := waiting.pop(0)) not in seen:
            seen.add(id(value))
            yield value
            waiting += _referred_to(value)


def _of_module(name: str) -> str | None:
    return _BY_PACKAGE.get(name.partition(".")[0])


def _referred_to(value: Any) -> Iterator[Any]:
    if isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif inspect.ismethod(value):
        yield from (value.__self__, value.__func__)
    elif inspect.isfunction(value):
        names = [*_names_in(value.__code__)]
        found = [value.__globals__[name] for name in names if name in value.__globals__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is still empty
                found.append(cell.cell_contents)
        yield from found
        modules = [vars(each) for each in found if isinstance(each, ModuleType) and each is not np]
        yield from (module[name] for module in modules for name in names if name in module)
        # What it imports itself is named, but is among no globals.
        yield from (ModuleType(name) for name in names if _of_module(name))
    elif callable(value) and not isinstance(value, type):
        yield type(value).__call__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _first_argument(implementation: Implementation) -> str:
    return next(iter(signature(implementation.function).parameters))


def _some_inputs(problem: Problem) -> Inputs:
    """At the smallest size that it names. A fault in them is reported by the cells."""
    try:
        return dict(problem.inputs(np.random.default_rng(0), **problem.sizes.get("tiny", {})))
    except Exception:  # noqa: BLE001
        return {}
