"""`gradmark.accelerate` for a function written in JAX."""

import functools
from typing import Any

from gradmark.acceleration.given import Given
from gradmark.acceleration.jax import context
from gradmark.acceleration.jax.calls import Function, Wrt
from gradmark.acceleration.jax.programs import Programs
from gradmark.acceleration.report import Report
from gradmark.acceleration.unchanged import Unchanged


def accelerated(given: Given) -> Any:
    programs = Programs(Wrt(given.wrt, given.positions, given.is_for_model))
    report = programs.admit(given.f, given.args, given.kwargs)
    if not report.accelerated:
        return Unchanged(given.f, report)
    return Accelerated(given.f, programs, report)


class Accelerated:
    __wrapped__: Function

    def __init__(self, f: Function, programs: Programs, report: Report) -> None:
        functools.update_wrapper(self, f, updated=())
        self.report, self._programs = report, programs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.is_staging():
            return self._programs.call(self.__wrapped__, args, kwargs)
        return self.__wrapped__(*args, **kwargs)
