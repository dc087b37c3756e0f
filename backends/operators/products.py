"""The derivatives that take a pass or two, whatever the number of entries."""

import math
from abc import abstractmethod
from typing import Any, final

from gradmark.backends.operators import second_order
from gradmark.backends.operators.arguments import Arguments
from gradmark.backends.operators.operation import Operation, Outcome
from gradmark.backends.types import Arrays, Binder, Call
from gradmark.problems.definition import Function
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.types import Array


class _Product(Operation):
    def _set_up(self, point: InputValues) -> None:
        self._scalar = math.prod(point.output_shape) == 1
        self._binder = self._make_binder()

    @abstractmethod
    def _make_binder(self) -> Binder: ...

    def _bind(self, arguments: Arguments) -> Call:
        return self._binder(arguments.variables, arguments.constants, *arguments.seeds)

    def _given(self, constants: Arrays) -> Function:
        return lambda variables: self.objective(variables, constants)

    def read(self, result: Any) -> Outcome:
        value, derivative = self._host(result[0], "value"), result[1]
        if self.task.operator.name == "jvp":
            return Outcome(value, [self._host(derivative)], pushed=True)
        return Outcome(value, self._pulled(derivative))


@final
class Gradient(_Product):
    def _make_binder(self) -> Binder:
        return self.adapter.gradient_with_aux(self.signature.objective_with_aux())

    def gradient_arrays(self, result: Any) -> list[Any]:
        return list(result[1])


@final
class Vjp(_Product):
    def _make_binder(self) -> Binder:
        return self.adapter.vector_jacobian(self.objective)


@final
class Pullback(_Product):
    def _make_binder(self) -> Binder:
        return self.adapter.pullback(self.objective)


@final
class Jvp(_Product):
    def _make_binder(self) -> Binder:
        def push(variables: Arrays, constants: Arrays, *tangents: Array) -> tuple[Array, Array]:
            return self.adapter.jvp(self._given(constants), variables, tangents)

        return self.adapter.binder(push)


@final
class ReverseJvp(_Product):
    """A pull-back is linear, so its own pull-back pushes forward. A scalar needs only the first."""

    def _make_binder(self) -> Binder:
        adapter, xp = self.adapter, self.adapter.xp

        def inner(gradient: Array, tangent: Array) -> Array:
            if "complex" not in str(tangent.dtype):
                return xp.sum(gradient * tangent)
            return xp.sum(xp.real(gradient * (tangent if adapter.conjugates else xp.conj(tangent))))

        def push(variables: Arrays, constants: Arrays, *tangents: Array) -> tuple[Array, Array]:
            value, pull_back = adapter.vjp(self._given(constants), variables)
            if self._scalar:
                slope = sum(map(inner, pull_back(xp.ones_like(value)), tangents))
                return value, xp.reshape(slope, value.shape)
            _, transposed = adapter.vjp(lambda u: pull_back(u[0]), (xp.zeros_like(value),))
            return value, transposed(tangents)[0]

        return adapter.binder(push)


@final
class Hvp(_Product):
    def _make_binder(self) -> Binder:
        product = second_order.PRODUCTS[self.task.options.get("order", second_order.DEFAULT_ORDER)]

        def multiply(
            variables: Arrays, constants: Arrays, *tangents: Array
        ) -> tuple[Array, Arrays]:
            return product(self.adapter, self._given(constants), variables, tangents)

        return self.adapter.binder(multiply)
