"""The call that `accelerate` is given as its example."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gradmark.errors import UsageError
from gradmark.problems import arguments, models
from gradmark.problems.errors import ProblemError
from gradmark.problems.models import SELF
from gradmark.problems.torch_compiled import uncompiled


@dataclass(frozen=True)
class Given:
    f: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    has_aux: bool | None  # None if that is to be told from the result
    wrt: tuple[str, ...]  # the arguments whose gradient is wanted, by name
    positions: tuple[str, ...]  # the names of `args`

    @property
    def is_for_model(self) -> bool:
        """Whether `f` is a model, or a method of one, whose parameters are variables."""
        return SELF in self.wrt

    def is_variable(self, argument: int | str) -> bool:
        """It is given by its position, or by its keyword."""
        if isinstance(argument, str):
            return argument in self.wrt
        return argument < len(self.positions) and self.positions[argument] in self.wrt


def given_call(
    f: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    wrt: arguments.Wrt | None,
    has_aux: bool | None,
) -> Given:
    if not callable(f):
        raise UsageError(
            f"f is a {type(f).__name__}, and must be a function: write gradmark.accelerate(loss, "
            f"params, x), and not gradmark.accelerate(loss(params, x))"
        )
    plain, name = uncompiled(f), arguments.name_of(f)
    try:
        arguments.require_callable_with(name, plain, args, kwargs, "accelerate")
        positions = arguments.position_names(plain, len(args), kwargs)
        inputs = dict(zip(positions, args, strict=True)) | dict(kwargs)
        model, _ = models.shared_model({name: plain})
        if model is not None:
            inputs[SELF] = model
        is_a_closure = not inputs and wrt is None  # in PyTorch, its tensors say what they need
        names = () if is_a_closure else arguments.wrt_names(wrt, positions, inputs, "accelerate")
    except ProblemError as error:
        raise UsageError(str(error)) from None
    return Given(f, args, dict(kwargs), has_aux, names, tuple(positions))
