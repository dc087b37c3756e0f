"""Lets the reference count the gradients that a step takes, and find the first one's loss."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from gradmark.backends.first_loss import LossFound, Tally
from gradmark.problems.definition import Function


class GradientHook:
    def __init__(self) -> None:
        self._wants_loss, self._tally = False, Tally()

    def install(self) -> None:
        # `jax.grad`, and a function that was pickled, find it in its own module.
        home: Any = sys.modules[jax.value_and_grad.__module__]
        home.value_and_grad = jax.value_and_grad = self._hooked(jax.value_and_grad)

    @contextmanager
    def until_first_gradient(self) -> Iterator[None]:
        self._wants_loss = True
        try:
            with jax.disable_jit():  # or the loss would belong to a trace that has ended
                yield
        finally:
            self._wants_loss = False

    @contextmanager
    def counting(self, tally: Tally) -> Iterator[None]:
        self._tally = tally
        try:
            yield
        finally:
            self._tally = Tally()

    def _hooked(self, value_and_grad: Function) -> Any:
        @functools.wraps(value_and_grad)
        def hooked(
            fun: Function, argnums: Any = 0, has_aux: bool = False, *rest: Any, **options: Any
        ) -> Function:
            real = value_and_grad(fun, argnums, has_aux, *rest, **options)

            @functools.wraps(real)
            def call(*args: Any, **kwargs: Any) -> Any:
                if not self._wants_loss:
                    return self._tally.of(real, *args, **kwargs)
                self._wants_loss = False  # the loss may take a gradient of its own
                with jax.disable_jit(False):
                    value = fun(*args, **kwargs)
                raise LossFound(value[0] if has_aux else value)

            return call

        return hooked
