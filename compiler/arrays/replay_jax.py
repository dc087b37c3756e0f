"""An array program replayed on JAX, whose gradient is a reference for the compiler's.

It departs from the program in two ways. A NaN in the branch that `where` leaves out gets into the
gradient, and no index or condition raises an error.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, final

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from jax import lax

from gradmark.compiler.arrays.libraries import Array, Arrays, Library, LoopFunction
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.replay import replay

MAX_WHILE_STEPS = 200  # JAX reverses only a loop of fixed length; a longer one gives NaN
QUICK_COMPILATION = {"xla_backend_optimization_level": 0}  # it is run only once


def value_and_grad(
    outputs: Sequence[Tensor],
    arrays: Arrays,
    variables: int = 1,
    lengths: Mapping[str, int] | None = None,
) -> tuple[list[Any], list[Any]]:
    """The outputs' values, and the first one's gradient for so many of the first arrays."""

    def loss(moving: Arrays, fixed: Arrays) -> tuple[Array, Arrays]:
        values = replay(outputs, [*moving, *fixed], Jax(), lengths)
        return values[0], values

    was_wide = jax.config.read("jax_enable_x64")
    jax.config.update("jax_enable_x64", True)  # indices have 64 bits in any program
    try:
        gradient = jax.jit(jax.grad(loss, has_aux=True), compiler_options=QUICK_COMPILATION)
        gradients, values = gradient([*arrays[:variables]], [*arrays[variables:]])
        return [*map(np.asarray, values)], [*map(np.asarray, gradients)]
    finally:
        jax.config.update("jax_enable_x64", was_wide)


@jax.custom_jvp
def _joined(value: Array, linear: Array) -> Array:
    return value


_joined.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def _ruled(value: Array, linear: Array) -> Array:
    return _joined(lax.stop_gradient(value), linear)


def _absolute(x: Array) -> Array:
    """Its slope at zero is zero."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return abs(x)
    return _ruled(abs(x), jnp.where(x < 0, -x, jnp.where(x == 0, 0, x)))


_ELEMENT_WISE: dict[str, Callable[..., Array]] = {
    "absolute": _absolute,
    "fma": lambda a, b, c: a * b + c,
    "quotient": lambda a, b: jnp.where(b == 0, 0, a // b),
    "select": jnp.where,
    "masked": jnp.bitwise_and,
    "erf_inv": lax.erf_inv,
    "trigamma": partial(jax.scipy.special.polygamma, 1),
    "ruled": _ruled,
    "stop_gradient": lax.stop_gradient,
    "to_float": lambda x: x,  # the replay casts every result
    "to_int": lambda x: x.astype(np.int64),
    "bits_of_single": lambda x: lax.bitcast_convert_type(x, np.int32),
    "bits_of_double": lambda x: lax.bitcast_convert_type(x, np.int64),
    "single_of_bits": lambda x: lax.bitcast_convert_type(x, np.float32),
    "double_of_bits": lambda x: lax.bitcast_convert_type(x, np.float64),
}


@final
class Jax(Library):
    """It needs `jax_enable_x64`."""

    xp = jnp

    def element_wise(self, op: str, *args: Array) -> Array:
        function = _ELEMENT_WISE.get(op) or getattr(jnp, op, None) or getattr(jax.scipy.special, op)
        return function(*args)

    def require(self, holds: Array, message: str) -> None:
        """A traced condition has no value to test."""

    def update_slice(self, array: Array, window: Array, starts: Arrays) -> Array:
        return lax.dynamic_update_slice(array, window, starts)

    def combined_at(
        self, how: Literal["add", "max"], array: Array, indices: Arrays, values: Array
    ) -> Array:
        return getattr(array.at[tuple(indices)], how)(values.astype(array.dtype))

    def cholesky(self, a: Array) -> Array:
        return lax.linalg.cholesky(lax.stop_gradient(a), symmetrize_input=False)

    def lu(self, a: Array) -> Array:
        factors, _, order = lax.linalg.lu(lax.stop_gradient(a))
        return jnp.concatenate([factors, order[..., None, :].astype(a.dtype)], -2)

    def triangular_solve(
        self, a: Array, b: Array, is_lower: bool, has_unit_diagonal: bool
    ) -> Array:
        return lax.linalg.triangular_solve(
            lax.stop_gradient(a), b, left_side=True, lower=is_lower, unit_diagonal=has_unit_diagonal
        )

    def rows(self, row_at: Callable[[Array], Array], length: int) -> Array:
        return jax.vmap(row_at)(jnp.arange(length))

    def scan(
        self, body: LoopFunction, first: Arrays, zeros: Arrays, length: int, count: Array | None
    ) -> tuple[Arrays, Arrays]:
        def step(states: Arrays, at: Array) -> Any:
            if count is None:
                return body(at, states)
            return lax.cond(at < count, lambda: body(at, states), lambda: (states, [*zeros]))

        if not length:
            return first, [jnp.zeros((0, *each.shape), each.dtype) for each in zeros]
        return lax.scan(step, [*first], jnp.arange(length))

    def while_loop(self, test: LoopFunction, body: LoopFunction, first: Arrays) -> Arrays:
        def taken(count: Array, states: Arrays) -> tuple[Array, Arrays]:
            return count + 1, body(count, states)

        def step(carry: Any, _: None) -> tuple[Any, None]:
            return lax.cond(test(*carry), taken, lambda *same: same, *carry), None

        (count, states), _ = lax.scan(step, (jnp.int64(0), [*first]), length=MAX_WHILE_STEPS)
        is_cut = test(count, states)
        return [jnp.where(is_cut, np.nan, x) if x.dtype.kind == "f" else x for x in states]

    def switch(self, index: Array, branch: Callable[[int], Arrays], count: int) -> Arrays:
        results: Arrays = lax.switch(index, [partial(branch, at) for at in range(count)])
        return results
