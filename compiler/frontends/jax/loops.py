"""JAX's `scan`, `while` and `cond`, whose bodies are jaxprs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gradmark.compiler.arrays import control, dtypes, functions, indexing, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree
from gradmark.compiler.arrays.tensors import cast, iota, placed
from gradmark.compiler.frontends.jax import equinox, jaxprs, ranges

Evaluate = Callable[[Any, Sequence[Tensor]], list[Tensor]]  # a jaxpr, at its arguments


def scan(evaluate: Evaluate, equation: Any, args: list[Tensor], length: Any) -> list[Tensor]:
    fixed, carried = jaxprs.scan_counts(equation)
    constants, first, xs = args[:fixed], args[fixed : fixed + carried], args[fixed + carried :]

    def in_its_order(arrays: list[Tensor]) -> list[Tensor]:
        return [functions.flip(x, 0) for x in arrays] if equation.params["reverse"] else arrays

    body = equation.params["jaxpr"]
    finals, ys = _counted_loop(evaluate, body, constants, first, in_its_order(xs), length)
    return [*finals, *in_its_order(ys)]


def _counted_loop(
    evaluate: Evaluate,
    body: Any,
    constants: list[Tensor],
    first: list[Tensor],
    xs: list[Tensor],
    length: Any,
) -> tuple[list[Tensor], list[Tensor]]:
    carried = len(first)
    strides = _counters(body, len(constants), carried)
    others = [at for at in range(carried) if at not in strides]

    def carry_after(count: Any, states: Sequence[Tensor]) -> list[Tensor]:
        carry = dict(zip(others, states, strict=True))
        for at, stride in strides.items():
            carry[at] = cast(cast(first[at], dtypes.INT64) + count * stride, first[at].dtype)
        return [carry[at] for at in range(carried)]

    def take_step(step: Tensor, states: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        count = indexing.take(iota(length), step, 0)  # the same number, with a known range
        rows = [indexing.take(x, step, 0) for x in xs]
        results = evaluate(body, [*constants, *carry_after(count, states), *rows])
        return [results[at] for at in others], results[carried:]

    finals, ys = control.scan(take_step, [first[at] for at in others], length)
    if agree(length, 0):
        return first, [tensors.broadcast_to(cast(0, y.dtype), y.shape) for y in ys]
    return carry_after(length, finals), ys


def _counters(body: Any, fixed: int, carried: int) -> dict[int, int]:
    """The stride of each carried integer that only counts, as that of `fori_loop` does.

    They are computed from the step, so they need not be stored.
    """
    body, _ = jaxprs.opened(body)
    makers = {id(each.outvars[0]): each for each in body.eqns if each.primitive.name == "add"}
    strides = {}
    for at in range(carried):
        before, after = body.invars[fixed + at], body.outvars[at]
        if not jnp.issubdtype(before.aval.dtype, jnp.signedinteger):
            continue
        operands: Sequence[Any] = makers[id(after)].invars if id(after) in makers else [None, None]
        if after is before:
            strides[at] = 0
        elif operands[0] is before and _is_a_number(operands[1]):
            strides[at] = int(operands[1].val)
    return strides


def _is_a_number(operand: Any) -> bool:
    return isinstance(operand, core.Literal) and np.ndim(operand.val) == 0


def while_loop(evaluate: Evaluate, equation: Any, args: list[Tensor]) -> list[Tensor]:
    options = equation.params
    body_start = options["cond_nconsts"]
    carry_start = body_start + options["body_nconsts"]
    of_test, of_body = args[:body_start], args[body_start:carry_start]
    first = args[carry_start:]
    length = _known_length(equation, of_test, first)
    if length is not None:
        return _counted_loop(evaluate, options["body_jaxpr"], of_body, first, [], length)[0]

    def test(states: Sequence[Tensor]) -> Tensor:
        return evaluate(options["cond_jaxpr"], [*of_test, *states])[0]

    def take_step(step: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        following = evaluate(options["body_jaxpr"], [*of_body, *states])
        goes_on = test(states)
        if not goes_on.shape:
            return following
        # Under `vmap` there is a test for each row, and the rows that are done stay as they are.
        return [
            functions.where(placed(goes_on, old.shape, range(goes_on.ndim)), new, old)
            for new, old in zip(following, states, strict=True)
        ]

    def any_goes_on(step: Tensor, states: Sequence[Tensor]) -> Tensor:
        goes_on = test(states)
        return tensors.reduce("sum", goes_on) > 0 if goes_on.shape else goes_on

    return control.while_loop(any_goes_on, take_step, first)


def _known_length(equation: Any, of_test: list[Tensor], first: list[Tensor]) -> Any:
    """Of a while loop that counts up to a constant, as `fori_loop` does to a symbolic length."""
    test, _ = jaxprs.opened(equation.params["cond_jaxpr"])
    if [each.primitive.name for each in test.eqns] != ["lt"]:
        return None
    if test.outvars[0] is not test.eqns[0].outvars[0]:
        return None
    strides = _counters(equation.params["body_jaxpr"], equation.params["body_nconsts"], len(first))
    fixed = dict(zip(map(id, test.invars), of_test, strict=False))
    counting = {}
    for at, stride in strides.items():
        state = test.invars[len(of_test) + at]
        if stride == 0:
            fixed[id(state)] = first[at]
        elif stride == 1:
            counting[id(state)] = first[at]
    counter, limit = test.eqns[0].invars
    last = tensors.as_tensor(limit.val) if isinstance(limit, core.Literal) else fixed.get(id(limit))
    if id(counter) not in counting or last is None:
        return None
    start, stop = ranges.only_value(counting[id(counter)]), ranges.only_value(last)
    return None if start is None or stop is None else max(stop - start, 0)


def cond(evaluate: Evaluate, equation: Any, args: list[Tensor]) -> list[Tensor]:
    index, *operands = args
    branches = [partial(evaluate, each) for each in equation.params["branches"]]
    last = len(branches) - 1
    message = equinox.error_message(equation.params["branches"][last]) if last == 1 else None
    if message is not None:
        return [tensors.required(x, index == 0, message) for x in branches[0](operands)]
    known = ranges.uniform_number(index)
    if known is not None:
        return branches[known if 0 <= known <= last else last](operands)
    is_from_a_test = index.op == "to_int" and index.args[0].kind == "bool"
    if not is_from_a_test:  # XLA takes the last branch for an index that is out of range
        index = functions.where((index >= 0) & (index <= last), index, last)
    return control.cond(index, branches, operands)
