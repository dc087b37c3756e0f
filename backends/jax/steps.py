"""A training step in JAX: the arguments that it donates, and the loss inside it."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.extend.core import primitives

from gradmark.backends import first_loss
from gradmark.problems.definition import Function


def jit_with_donation(f: Function) -> Function:
    """A jitted function inside another donates nothing, so the outer one takes that over."""
    compiled: Function | None = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        compiled = compiled or _compile(f, arguments)
        return compiled(*arguments[0], *arguments[1])

    return call


def _compile(f: Function, arguments: Any) -> Function:
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(*arguments)
    donated = {
        id(variable)
        for equation in closed.jaxpr.eqns
        if equation.primitive is primitives.jit_p
        for variable, is_given in zip(
            equation.invars, equation.params["donated_invars"], strict=True
        )
        if is_given
    }

    def step(*arrays: Any) -> Any:
        results = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *arrays)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    positions = [at for at, each in enumerate(closed.jaxpr.invars) if id(each) in donated]
    return jax.jit(step, donate_argnums=positions)


class GradientHook:
    """Made before the user's file is imported, since that may bind the names for good."""

    def __init__(self) -> None:
        self._is_on, self._tally = False, first_loss.Tally()
        # `jax.grad`, and a function that was pickled, find it in its own module.
        home: Any = sys.modules[jax.value_and_grad.__module__]
        home.value_and_grad = jax.value_and_grad = self._hooked(jax.value_and_grad)

    @contextmanager
    def until_first_gradient(self) -> Iterator[None]:
        self._is_on = True
        try:
            with jax.disable_jit():  # or the loss would belong to a trace that has ended
                yield
        finally:
            self._is_on = False

    @contextmanager
    def counting(self, tally: first_loss.Tally) -> Iterator[None]:
        self._tally = tally
        yield
        self._tally = first_loss.Tally()

    def _hooked(self, transform: Function) -> Any:
        @functools.wraps(transform)
        def hooked(
            fun: Function, argnums: Any = 0, has_aux: bool = False, *a: Any, **k: Any
        ) -> Any:
            real = transform(fun, argnums, has_aux, *a, **k)
            return functools.wraps(real)(
                lambda *args, **kwargs: call(real, fun, has_aux, args, kwargs)
            )

        def call(real: Function, fun: Function, has_aux: bool, args: Any, kwargs: Any) -> Any:
            if not self._is_on:
                return self._tally.of(real, *args, **kwargs)
            self._is_on = False  # the loss may take a gradient of its own
            with jax.disable_jit(False):
                value = fun(*args, **kwargs)
            raise first_loss.Found(value[0] if has_aux else value)

        return hooked
