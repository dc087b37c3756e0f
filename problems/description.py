"""A problem as plain data, which is all that the driver ever sees of it."""

import inspect
import math
import typing
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from gradmark.problems.definition import Implementation, Problem
from gradmark.problems.markers import OrFile

Scalar = bool | int | float | str | None
_LATER_FIELDS = {"tolerance", "takes_xp", "op", "batch", "places", "differing_globals"}


@dataclass(frozen=True)
class ParameterDescription:
    default: Scalar
    type: str  # of the default: bool, int, float, str, NoneType, or "other" if --param can't set it
    allowed: list[Scalar] | None
    file_unsets: list[str] | None = None  # a list if it also accepts a file; see OrFile


@dataclass(frozen=True)
class ImplementationDescription:
    name: str
    kind: str
    using: str | None
    op: str | None
    code: str | None
    device: str = "cpu"
    takes_xp: bool = True


@dataclass(frozen=True)
class Description:
    name: str
    source: str
    summary: str
    wrt: list[str]
    parameters: dict[str, ParameterDescription]
    sizes: dict[str, dict[str, Scalar]]
    choices: list[str]
    implementations: list[ImplementationDescription]
    hooks: dict[str, str | None]  # the code of its workload, score, cost and sparsity
    tolerance: float | None = None
    op: str = "gradient"
    batch: list[str] = field(default_factory=list)
    places: dict[str, str] = field(default_factory=dict)  # by a function's name or role
    differing_globals: list[str] = field(default_factory=list)  # from the calling program's

    @property
    def using(self) -> str | None:
        """The framework that its definition is written for."""
        return self.implementations[0].using

    def is_as_stored(self, stored: Mapping[str, Any]) -> bool:
        """An earlier version's record lacks some fields, which are not compared."""

        def agrees(now: Any, then: Any) -> bool:
            if isinstance(now, list) and isinstance(then, list):
                return len(now) == len(then) and all(map(agrees, now, then))
            if isinstance(now, dict) and isinstance(then, dict):
                added = now.keys() - then.keys()
                return added <= _LATER_FIELDS and all(agrees(now.get(k), then[k]) for k in then)
            return bool(now == then)

        return agrees(asdict(self), dict(stored))


def describe(problem: Problem, source: str) -> Description:
    sizes = {"default": {}, **problem.sizes}
    return Description(
        name=problem.name,
        source=source,
        summary=(inspect.getdoc(problem.definition.function) or "").partition("\n")[0],
        wrt=list(problem.wrt),
        parameters={name: _parameter(each) for name, each in problem.parameters.items()},
        sizes={name: {k: _as_scalar(v) for k, v in size.items()} for name, size in sizes.items()},
        choices=list(problem.choices),
        implementations=[_implementation(each) for each in problem.implementations],
        hooks={role: _implementation(each).code for role, each in problem.hooks.items()},
        tolerance=problem.tolerance,
        op=problem.op,
        batch=list(problem.batch),
    )


def real_parameters(problem: Problem, params: Mapping[str, Scalar]) -> dict[str, Any]:
    """Undo `describe` for values, such as tuples, that travelled as their text."""
    real = {}
    for name, value in params.items():
        known = [problem.parameters[name].default]
        known += [size[name] for size in problem.sizes.values() if name in size]
        real[name] = next((each for each in known if _as_scalar(each) == value), value)
    return real


def _parameter(parameter: inspect.Parameter) -> ParameterDescription:
    default = _as_scalar(parameter.default)
    kind = "float" if isinstance(parameter.default, float) else type(default).__name__
    if isinstance(default, str) and not isinstance(parameter.default, str | float):
        kind = "other"
    hint, *markers = [parameter.annotation]
    if typing.get_origin(hint) is Annotated:
        hint, *markers = typing.get_args(hint)
    allowed = (
        [*map(_as_scalar, typing.get_args(hint))] if typing.get_origin(hint) is Literal else None
    )
    unsets = next((list(each.unsets) for each in markers if isinstance(each, OrFile)), None)
    return ParameterDescription(default, kind, allowed, unsets)


def _as_scalar(value: Any) -> Scalar:
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return getattr(value, "__name__", None) or repr(value)


def _implementation(each: Implementation) -> ImplementationDescription:
    try:
        code = inspect.getsource(each.function)
    except (OSError, TypeError):  # built in, or typed at a prompt
        code = None
    return ImplementationDescription(
        each.name, each.kind, each.using, each.op, code, each.device, each.takes_xp
    )
