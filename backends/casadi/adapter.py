"""The backend `casadi-reverse`. Its arrays are NumPy's, and symbols only while it traces."""

from dataclasses import replace
from typing import Any, final

import casadi
import numpy as np

from gradmark.backends.adapter import Adapter
from gradmark.backends.casadi import derivatives, forms, loops, rules, xp
from gradmark.backends.casadi.parts import CasadiCode, CasadiReader, CasadiTransforms
from gradmark.backends.casadi.programs import CasadiReport, Compiled
from gradmark.backends.parts import Parts
from gradmark.backends.types import Arrays, Binder, Objective, PullBack
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


@final
class CasadiAdapter(Adapter):
    def set_up(self) -> Namespace:
        self._report = CasadiReport()
        return xp.make()

    def make_parts(self) -> Parts:
        # A reference is not told what its function takes, but `xp` code has other references.
        is_native = self.settings.using == "casadi" or self.settings.reference
        return replace(
            super().make_parts(),
            reader=CasadiReader(),
            report=self._report,
            transforms=CasadiTransforms(self),
            user_code=CasadiCode(is_native),
        )

    def cannot(self, error: Exception) -> Diagnostic | None:
        if f"ad_forward for '{rules.RULED}'" in str(error):
            return Diagnostic("no-forward-rule", transform="xp.custom_vjp")
        return None

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Any, Any]:
        return derivatives.jvp(f, primals, tangents)

    def vjp(self, f: Function, primals: Arrays) -> tuple[Any, PullBack]:
        return derivatives.vjp_with_aux(lambda moved: (f(moved), None), primals)[:2]

    def batch(self, f: Function) -> Function:
        return loops.vmap(f)

    def gradient_with_aux(self, objective: Objective) -> Binder:
        def value_and_gradient(variables: Arrays, constants: Arrays) -> Any:
            value, pull_back, aux = derivatives.vjp_with_aux(
                lambda moved: objective(moved, constants), variables
            )
            return value, pull_back(self.xp.ones_like(value)), aux

        return self.binder(value_and_gradient)

    def compile(self, f: Function) -> Compiled:
        build = forms.as_it_is if self.settings.reference else forms.quickest
        return Compiled(f, build, self._report)

    def binder(self, f: Function) -> Binder:
        return self.compile(f).bind if self.settings.backend.compiled else super().binder(f)

    def compilations(self) -> int:
        return self._report.compilations

    def warm_up(self) -> None:
        """It loads the BLAS and the C compiler."""
        casadi.has_blas("classic")
        self.gradient(lambda variables, _: self.xp.sum(variables[0] ** 2))((np.ones(2),), ())()
        self._report.notes.clear()
