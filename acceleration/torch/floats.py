"""Finds the float arguments that keep changing, and puts stand-ins in their places."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch

from gradmark.acceleration.torch import effects, trees
from gradmark.acceleration.torch.calls import Call, private_copy
from gradmark.acceleration.torch.rehearsal import rehearse
from gradmark.acceleration.torch.varying import Name, NewTermError, Term, Varying

MIN_CHANGES = 2
MAX_TERMS = 8  # each takes a rehearsal to find


class _Outcome(NamedTuple):
    form: trees.Form
    tensors: list[torch.Tensor]
    writes: int


class Floats:
    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        self._latest: dict[Name, float] = {}
        self._changes = Counter[Name]()
        self._terms: dict[Name, tuple[Term, ...]] = {}  # of those that keep changing
        self._have_failed = False

    def varied(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """The call with stand-ins, if it is to have any."""
        if self._have_failed:
            return None
        named: list[tuple[Name, Any]] = [*enumerate(args), *kwargs.items()]
        numbers = {name: each for name, each in named if type(each) is float}
        for name, number in numbers.items():
            if self._latest.get(name, number) != number:
                self._changes[name] += 1
            if self._changes[name] >= MIN_CHANGES:
                self._terms.setdefault(name, ())
        self._latest.update(numbers)
        try:
            stand_ins = {
                name: Varying(name, {term: term.at(number) for term in self._terms[name]})
                for name, number in numbers.items()
                if name in self._terms
            }
        except (ArithmeticError, RuntimeError):  # as at zero, for the term `1 / weight`
            return None
        if not stand_ins:
            return None
        positional = tuple(stand_ins.get(at, each) for at, each in enumerate(args))
        return Call(positional, {name: stand_ins.get(name, it) for name, it in kwargs.items()})

    def checked(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        """The call, with all the terms that it needs. If there is none, floats stay as they are."""
        if Varying not in trees.containers_in([call.form]):
            return call
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            varied = self._with_all_terms(args, kwargs)
            if varied and self._agree(Call(args, kwargs), varied):
                return varied
        self._have_failed = True
        return None

    def _with_all_terms(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        for _ in range(MAX_TERMS + 1):
            call = self.varied(args, kwargs)
            try:
                return call if call and rehearse(self._f, call) else None
            except NewTermError as error:
                self._terms[error.name] += (error.term,)
        return None

    def _agree(self, plain: Call, varied: Call) -> bool:
        """The writes count too, because `tensor *= stand_in` makes a new tensor."""
        expected, found = self._outcome(plain), self._outcome(varied)
        torch.testing.assert_close(found.tensors, expected.tensors, equal_nan=True)
        return (found.form, found.writes) == (expected.form, expected.writes)

    def _outcome(self, call: Call) -> _Outcome:
        copies = {id(each): private_copy(each, each.requires_grad) for each in call.tensors}
        args, kwargs = call.arguments([copies[id(each)] for each in call.tensors])
        leaves = trees.Leaves()
        with ExitStack() as undoing, effects.Operations(undoing) as operations:
            form = leaves.flatten(self._f(*args, **kwargs))
        return _Outcome(form, [each.detach() for each in leaves.tensors], operations.all_writes)
