"""A jaxpr's equations as operations to partition. The front end is asked which it refuses."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from gradmark.acceleration.jax.regions import work
from gradmark.acceleration.jax.regions.flat import Flat
from gradmark.acceleration.partition import Operation
from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.lines import Line, is_users_file
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.jax import calls, equinox
from gradmark.compiler.frontends.jax.primitives import RULES
from gradmark.compiler.frontends.jax.reader import Reader, users_line

LARGE_PRODUCT = "a large matrix product"
_HOLDERS = {"scan": "a scan", "while": "a while loop", "cond": "a cond", "remat2": "a checkpoint"}


class Survey:
    def __init__(self, flat: Flat, variables: int) -> None:
        """The gradient is for so many of the first arguments."""
        self._flat = flat
        self._moving = set(range(variables))
        self._tensors: dict[int, Tensor] = {}
        self._accepted = set[Any]()  # questions whose results have a gradient
        self.refused: list[Operation] = []  # those that no kernel can compute
        # The first reverse rule that may not be in proportion to its cotangent, and its line.
        self.doubted_rule: tuple[str, Line | None] | None = None
        is_double = any(each.aval.dtype == np.float64 for each in flat.variables)
        with dtypes.tracing_in("float64" if is_double else "float32"):
            self.operations = [self._operation(at) for at in range(len(flat.equations))]

    def _operation(self, at: int) -> Operation:
        equation, line = self._flat.equations[at]
        reads, writes = self._flat.numbers(equation.invars), self._flat.numbers(equation.outvars)
        refusal, inner_line = self._refusal(equation, reads, writes)
        cost = work.work_of(equation)
        is_a_product = 2 * work.large_products(equation).multiply_adds > cost.multiply_adds
        operation = Operation(
            at,
            reads,
            writes,
            cost,
            inner_line or line,
            refusal or (LARGE_PRODUCT if is_a_product and _is_straight(equation) else None),
            is_cheap=equation.primitive.name in work.CHEAP,
            is_ordered=bool(equation.effects),
        )
        if refusal:
            self.refused.append(operation)
        return operation

    def _refusal(
        self, equation: Any, reads: list[int], writes: list[int]
    ) -> tuple[str | None, Line | None]:
        """What the equation is and the line within it, if the compiler does not take it."""
        question = self._question(equation, reads)
        if question in self._accepted:
            self._moving.update(writes)
            return None, None
        try:
            results = self._translated(equation, [*dict.fromkeys(reads)])
        except Exception as error:  # noqa: BLE001 - tensors do less than arrays, so JAX may take it
            if not self._moving.isdisjoint(reads):
                self._moving.update(writes)
                self.doubted_rule = self.doubted_rule or self._doubted_rule_in(equation)
            return _named(equation, error), _line_within(equation, error)
        self._tensors.update(zip(writes, results, strict=True))
        self._moving.update(it for it in writes if self._tensors[it].moves)
        if question and self._moving.issuperset(writes):
            self._accepted.add(question)
        return None, None

    def _doubted_rule_in(self, equation: Any) -> tuple[str, Line | None] | None:
        """A rule that the compiler follows is linear. Of any other, nothing is known."""
        for rule in _reverse_rules(equation):
            avals = [each.aval for each in rule.invars]
            alone = calls.traced(calls.as_function(rule), avals)
            try:
                Reader().evaluate(alone, [_any_tensor(at, it, True) for at, it in enumerate(avals)])
            except Exception as error:  # noqa: BLE001 - as in `_refusal`
                return _named(rule, error), users_line(rule)
        return None

    def _question(self, equation: Any, reads: list[int]) -> tuple[Any, ...] | None:
        """All that the answer depends on, since a Python loop asks the same at each step."""
        if equation.primitive.name not in RULES:
            return None
        avals, moves = [it.aval for it in equation.invars], [it in self._moving for it in reads]
        return equation.primitive, *equation.params.items(), *avals, *moves

    def _translated(self, equation: Any, reads: list[int]) -> list[Tensor]:
        inputs = [self._flat.variables[number] for number in reads]
        alone = self._flat.jaxpr_of([equation], inputs, equation.outvars)
        return Reader(drops_effects=False).evaluate(alone, [*map(self._tensor, reads)])

    def _tensor(self, number: int) -> Tensor:
        """One that no equation has given stands for any array."""
        if number not in self._tensors:
            aval = self._flat.variables[number].aval
            self._tensors[number] = _any_tensor(number, aval, number in self._moving)
        return self._tensors[number]


def _any_tensor(number: int, aval: Any, may_move: bool) -> Tensor:
    dtype = aval.dtype if isinstance(aval.dtype, np.dtype) else bool  # the reader refuses
    moves = may_move and jnp.issubdtype(dtype, jnp.floating)
    return tensors.argument(number, aval.shape, dtype, moves)


def _reverse_rules(equation: Any) -> Iterator[Any]:
    """The equations with one, at any depth."""
    name = equation.primitive.name
    is_custom = name == "custom_vjp_call" and not equinox.is_checkpointed_loop(equation)
    if is_custom or name == "call_hi_primitive":
        yield equation
    else:
        for inner in work.inside(equation):
            yield from _reverse_rules(inner)


def _is_straight(equation: Any) -> bool:
    """A loop around products may gain from a kernel, which calls BLAS at each step."""
    name = equation.primitive.name
    return name not in ("scan", "while") and all(map(_is_straight, work.inside(equation)))


def _named(equation: Any, error: Exception) -> str:
    name = equation.primitive.name
    if name == "conv_general_dilated":
        return "a convolution"
    what = error.what if isinstance(error, UnsupportedError) and error.what else name
    what = what.removeprefix("JAX's ")
    return f"{_HOLDERS[name]} that holds {what}" if name in _HOLDERS else what


def _line_within(equation: Any, error: Exception) -> Line | None:
    """That of the equation in its body which the error is about."""
    if equation.primitive.name not in _HOLDERS or not isinstance(error, UnsupportedError):
        return None
    return next((frame for frame in error.frames if is_users_file(frame[0])), None)
