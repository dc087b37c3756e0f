"""A jaxpr as one list of equations, with the user's own `jit` calls opened."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend import core

from gradmark.acceleration.partition import Stage
from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.frontends.jax import calls, jaxprs
from gradmark.compiler.frontends.jax.reader import users_line

StageFunction = Callable[..., list[Any]]  # from a stage's inputs to its outputs
Computed = Iterable[tuple[Stage, StageFunction]]


class Located(NamedTuple):
    equation: Any
    line: Line | None


class Flat:
    """Values are known by their numbers, so that stages apply to a trace at other lengths too."""

    def __init__(self, closed: Any) -> None:
        self._template, constants = jaxprs.opened(calls.pruned(closed))
        self.variables: list[Any] = []  # of the jaxpr, by their numbers; the arguments are first
        self._numbers: dict[Any, int] = {}
        self.constants: dict[int, Any] = {}
        self.equations: list[Located] = []
        self.arguments = [self._fresh(each) for each in self._template.invars]
        self.results = self._inline(self._template, constants, self.arguments, None)

    def _fresh(self, like: Any) -> Any:
        variable = core.Var(like.aval)
        self._numbers[variable] = len(self.variables)
        self.variables.append(variable)
        return variable

    def _inline(
        self, jaxpr: Any, constants: Sequence[Any], operands: Sequence[Any], line: Line | None
    ) -> list[Any]:
        renamed = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            renamed[variable] = self._fresh(variable)
            self.constants[self._numbers[renamed[variable]]] = value

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [it if isinstance(it, core.Literal) else renamed[it] for it in atoms]

        for equation in jaxpr.eqns:
            own_line, inputs = users_line(equation) or line, read(equation.invars)
            if _is_users_jit(equation):
                outputs = self._inline(*jaxprs.opened(equation.params["jaxpr"]), inputs, own_line)
            else:
                outputs = [self._fresh(each) for each in equation.outvars]
                self.equations.append(
                    Located(equation.replace(invars=inputs, outvars=outputs), own_line)
                )
            renamed.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    def numbers(self, atoms: Iterable[Any]) -> list[int]:
        return [self._numbers[it] for it in atoms if not isinstance(it, core.Literal)]

    def avals(self, numbers: Iterable[Any]) -> list[Any]:
        return [self.variables[number].aval for number in numbers]

    @cached_property
    def wiring(self) -> tuple[Any, ...]:
        """What two traces must share for the stages of one to compute the other."""
        equations = [
            (it.primitive.name, bool(it.effects), *self.numbers([*it.invars, *it.outvars]))
            for it, _ in self.equations
        ]
        dtypes = [each.aval.dtype for each in self.variables]
        return (*equations, *dtypes, *self.numbers(self.results))

    def jaxpr_of(self, equations: Sequence[Any], inputs: Sequence[Any], outputs: Any) -> Any:
        effects = {effect for each in equations for effect in each.effects}
        described = self._template.debug_info.with_unknown_names()
        part = core.Jaxpr([], inputs, outputs, equations, effects, described)
        return core.ClosedJaxpr(part, [])

    def function_of(self, stage: Stage) -> StageFunction:
        equations = [self.equations[each.node].equation for each in stage.operations]
        inputs = [self.variables[number] for number in stage.inputs]
        outputs = [self.variables[number] for number in stage.outputs]
        function: StageFunction = core.jaxpr_as_fun(self.jaxpr_of(equations, inputs, outputs))
        return function

    def values(self, stages: Computed, arrays: Sequence[Any]) -> dict[int, Any]:
        """The arguments, the constants and every stage's outputs, by their numbers."""
        values = self.constants | dict(enumerate(arrays))
        for stage, function in stages:
            outputs = function(*(values[number] for number in stage.inputs))
            values.update(zip(stage.outputs, outputs, strict=True))
        return values

    def run(self, stages: Computed, arrays: Sequence[Any]) -> list[Any]:
        """The jaxpr's results."""
        values = self.values(stages, arrays)
        return [
            it.val if isinstance(it, core.Literal) else values[self._numbers[it]]
            for it in self.results
        ]


def _is_users_jit(equation: Any) -> bool:
    """One of JAX's own, such as `random.normal`, is best kept or compiled whole."""
    if equation.primitive.name != "jit":
        return False
    source = jaxprs.opened(equation.params["jaxpr"])[0].debug_info.func_filename or ""
    return not Path(source).is_relative_to(Path(jax.__file__).parent)


def value_and_gradients(
    function: Callable[[Sequence[Any]], list[Any]], variables: int, arrays: Sequence[Any]
) -> list[Any]:
    """The function's results, and the first one's gradient for so many of the first arrays."""

    def with_aux(moving: Sequence[Any]) -> tuple[Any, list[Any]]:
        value, *aux = function([*moving, *arrays[variables:]])
        return value, aux

    (value, aux), gradients = jax.value_and_grad(with_aux, has_aux=True)([*arrays[:variables]])
    return [value, *aux, *gradients]
