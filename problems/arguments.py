"""The arguments of a user's call: their names, and which of them `wrt` means.

A `caller` is the function of gradmark's that an error shows how to call.
"""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gradmark.problems import models, signatures
from gradmark.problems.definition import Function, Inputs
from gradmark.problems.errors import ProblemError
from gradmark.problems.models import SELF
from gradmark.problems.torch_compiled import uncompiled

Wrt = int | str | Sequence[int | str]


def name_of(function: Any) -> str:
    function = uncompiled(function)
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _signature(function: Function) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):  # one that is built in has none
        return signatures.signature(models.called_method(function))
    return None


def require_callable_with(
    name: str, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], caller: str
) -> None:
    call = f"gradmark.{caller}(f, a, b, kwargs={{'name': c}}) calls f(a, b, name=c)"
    if not all(isinstance(key, str) and key.isidentifier() for key in kwargs):
        raise ProblemError(f"kwargs must have names for its keys: {call}")
    # A decorator may add or take arguments, so only the outermost function is asked.
    try:
        outermost = signatures.signature(models.called_method(function), follow_wrapped=False)
    except ValueError:  # one that is built in has none
        return
    try:
        outermost.bind(*args, **kwargs)
    except TypeError as error:
        raise ProblemError(f"{name} cannot take these arguments ({error}): {call}") from None


def position_names(function: Function, count: int, kwargs: Mapping[str, Any]) -> list[str]:
    signature = _signature(function)
    parameters = signature.parameters.values() if signature else ()
    own = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    own = [name if name not in (SELF, *kwargs) else f"{name}_" for name in own]
    numbered = [f"argument_{at}" for at in range(len(own), count)]
    return own[:count] + numbered


def wrt_names(
    wrt: Wrt | None, positions: list[str], inputs: Inputs, caller: str
) -> tuple[str, ...]:
    if not inputs:
        raise ProblemError(f"give the function's arguments too: gradmark.{caller}(loss, params, x)")
    if wrt is None:
        wrt = SELF if SELF in inputs else next(iter(inputs))
    if not (names := argument_names("wrt", wrt, positions, inputs)):
        raise ProblemError("wrt is empty: give a position or a name, such as wrt=0")
    return names


def argument_names(
    option: str, chosen: Wrt, positions: list[str], inputs: Inputs
) -> tuple[str, ...]:
    names: list[str] = []
    given: Sequence[Any] = chosen if isinstance(chosen, tuple | list) else [chosen]
    for each in given:
        is_position = type(each) is int and -len(positions) <= each < len(positions)
        if not (is_position or (isinstance(each, str) and each in inputs)):
            raise ProblemError(
                f"{option}={each!r} is no argument: give a position below {len(positions)}, or "
                f"one of {', '.join(inputs)}"
            )
        names.append(positions[each] if is_position else each)
    return tuple(dict.fromkeys(names))
