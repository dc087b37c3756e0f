"""Losses of a matrix x, a square matrix w and some indices, with each kind of loop and update."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

ROWS, WIDTH = 40, 3


def inputs(dtype="float64"):
    rng = np.random.default_rng(0)
    floats = [rng.normal(size=(rows, WIDTH)).astype(dtype) / 2 for rows in (ROWS, WIDTH)]
    return [*floats, rng.integers(-WIDTH, WIDTH, ROWS)]


def backwards(x, w, i):
    def step(state, row):
        state = jnp.tanh(state * w[0] + row)
        return state, state

    return jnp.sum(lax.scan(step, jnp.zeros(WIDTH), x, reverse=True)[1] * x)


def by_position(x, w, i):
    def step(t, total):
        window = lax.dynamic_slice_in_dim(x, t - 2, 3)
        return jnp.sin(total) + x[ROWS - 1 - t] * t / ROWS + jnp.sum(window * w, 0)

    return lax.fori_loop(2, ROWS, step, w[1]).sum()


def nested(x, w, i):
    def outer(row, total):
        return lax.fori_loop(0, WIDTH, lambda at, it: jnp.sin(it) + x[row, at] * w[at, 0], total)

    return lax.fori_loop(0, ROWS, outer, w[0, 0])


def with_integers(x, w, i):
    def step(state, given):
        (total, before, has_risen), (row, now) = state, given
        total = total + jnp.where(has_risen, w[before, now], row[now])
        return (total, now, has_risen ^ (now > before)), None

    return lax.scan(step, (w[0, 0], i[0], i[1] > 0), (x, i))[0][0]


def gated(x, w, i):
    def step(state, index):
        opening, new = jnp.split(jnp.tile(state, 2) * x[index, 0] + w[:2].ravel(), 2)
        first, second, third = jax.nn.sigmoid(opening) * jnp.tanh(new)
        return jnp.stack([second, third * first, first]), None

    return lax.scan(step, w[2], i * 20)[0].sum()  # some indices are out of range


def without_a_state(x, w, i):
    return lax.map(lambda row: jnp.sin(row * w).sum(), x).sum()


def filling(x, w, i):
    def step(t, carry):
        state, path = carry
        state = jnp.tanh(state * w[0] + x[t])
        return state, path.at[ROWS - 1 - t].set(state)

    return jnp.sum(lax.fori_loop(3, ROWS - 2, step, (w[1], x * x))[1] * x)


def delayed(x, w, i):
    def step(t, path):
        return path.at[t].set(jnp.tanh(path[t - 1] * w[0] + path[t - 5]))

    return jnp.sum(lax.fori_loop(5, ROWS, step, x) ** 2)


def branching(x, w, i):
    """The root is not taken of a negative number, so the gradient has no NaN."""

    def step(total, row):
        term = lax.cond(row[0] > 0, lambda: jnp.sqrt(row[0] * (1 + w[0, 0] ** 2)), lambda: row[1])
        return total + term, None

    branches = [jnp.sin, jnp.cos, jnp.tanh]
    return lax.scan(step, w[0, 0], x)[0] + lax.switch(i[0], branches, w).sum()


def searching(x, w, i):
    sizes = lax.stop_gradient(jnp.abs(x[:, 0]))
    count, _ = lax.while_loop(
        lambda state: state[1] < 3,
        lambda state: (state[0] + 1, state[1] + sizes[state[0]]),
        (0, 0.0),
    )
    return jnp.sum(x[count] * w)


def scattering(x, w, i):
    sums = jax.ops.segment_sum(x, i, WIDTH)
    window = lax.dynamic_update_slice(x, w[:2, :2], (i[0], i[1]))
    return jnp.sum(sums * w.at[i, 1].add(x[:, 0]) + w.at[i].set(x) ** 2) + jnp.sum(window * x)


def in_place(x, w, i):
    level, forecasts = w[0], torch.zeros_like(x)
    for t in range(1, ROWS):
        forecasts[t] = level
        level = level + w[1] * (x[t] - level).tanh()
    return (forecasts * x).sum()


def listed(x, w, i):
    terms = [(x[t] * w[i[t]]).sin() for t in range(ROWS)]
    return (torch.stack(terms).flip(0) * x).sum()


def by_columns(x, w, i):
    state, columns = w[0], x.T
    for t in reversed(range(ROWS)):
        state = (state * w[:, i[t]] + columns[:, t]).tanh()
    return state.sum()


def indexing(x, w, i):
    rows = i % WIDTH
    picked = x.gather(1, rows[:, None]) * x[torch.arange(ROWS), i][:, None]
    return (w.index_add(1, rows, x.T) * w.diagonal()).sum() + (picked * w[i, :2]).sum()


OF_JAX = [
    *(backwards, by_position, nested, with_integers, gated, without_a_state),
    *(filling, delayed, branching, searching, scattering),
]
OF_TORCH = [in_place, listed, by_columns, indexing]
