"""`xp` on JAX, which makes floats of the cell's dtype by itself, unless that has 16 bits."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import jax.scipy.special
from jax.custom_batching import custom_vmap

from gradmark.backends.jax import extras
from gradmark.backends.xp import names, namespace
from gradmark.backends.xp.transforms import require_step_count
from gradmark.problems.definition import Function
from gradmark.problems.dtypes import HALF
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array


def scatter_add(target: Array, index: Array, values: Array) -> Array:
    return target.at[index].add(values)


def xlogy(x: Array, y: Array) -> Array:
    """JAX's own has no derivative if either argument holds integers, such as labels or counts."""
    return jax.scipy.special.xlogy(1.0 * x, 1.0 * y)


def update_slice(x: Array, window: Array, starts: Sequence[Array]) -> Array:
    return jax.lax.dynamic_update_slice(x, window, [jnp.asarray(it, int) for it in starts])


def while_loop(cond: Function, body: Function, init: Tree, max_steps: int | None = None) -> Tree:
    """JAX can reverse only a loop of fixed length, so with `max_steps` the spare steps are idle."""
    require_step_count(max_steps)
    if max_steps is None:
        return jax.lax.while_loop(cond, body, init)

    def step(state: Tree, _: None) -> tuple[Tree, None]:
        return jax.lax.cond(cond(state), body, lambda same: same, state), None

    return jax.lax.scan(step, init, length=max_steps)[0]


def call_if_any(flags: Array, action: Callable[[], None]) -> None:
    def on_the_host(is_any: Array) -> None:
        if is_any:
            action()

    jax.debug.callback(on_the_host, _in_any_row(flags))


@custom_vmap
def _in_any_row(flags: Array) -> Array:
    """Under `vmap`, a callback on the flags themselves would be compiled once for each row."""
    return jnp.any(flags)


_in_any_row.def_vmap(lambda size, is_batched, flags: (_in_any_row(flags), False))


def make(dtype: str) -> namespace.Xp:
    members = namespace.members_of(jax.scipy.special, names.SPECIAL)
    members |= {"scatter_add": scatter_add, "mean": namespace.floating(jnp.mean, float)}
    if dtype in HALF:
        members |= namespace.creating(jnp, jnp.dtype(dtype))
    members |= {"while_loop": while_loop, "call_if_any": call_if_any}
    members |= {"switch": jax.lax.switch, "update_slice": update_slice, "xlogy": xlogy}
    members["softmax"] = lambda x, axis=None: jax.scipy.special.softmax(x, axis=axis)
    members["log_softmax"] = lambda x, axis=None: jax.scipy.special.log_softmax(x, axis=axis)
    members |= namespace.members_of(jax, ["vmap", "checkpoint", "custom_vjp"])
    members |= namespace.members_of(jax.lax, ["scan", "stop_gradient"])
    return namespace.make_xp("JAX", jnp, members | extras.MEMBERS)
