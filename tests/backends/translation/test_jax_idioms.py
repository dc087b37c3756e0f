"""What a translation recognises in JAX's internals. It needs no PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def loss(w, xs, labels):
    factor = jnp.linalg.cholesky(w @ w.T + jnp.eye(8))

    def step(state, x):
        state = jax.nn.relu(jnp.linalg.solve(factor, state)) + jax.nn.gelu(w @ x)
        return state, jax.nn.log_softmax(state)

    _, scores = jax.lax.scan(step, xs[0], xs)
    chosen = jnp.take_along_axis(scores, labels[:, None], axis=1)
    return jax.nn.logsumexp(jnp.cumsum(chosen))


def test_jaxs_own_functions_stay_whole(measure):
    rng = np.random.default_rng(0)
    w, xs = (jnp.asarray(rng.normal(size=shape), "float32") for shape in [(8, 8), (5, 8)])
    labels = jnp.array([0, 7, 3, 3, 1])
    [cell] = measure(loss, w, xs, labels, backend="autograd-reverse").values()
    assert (cell.status, cell.check) == ("ok", "full"), cell.reason
    expected = jnp.linalg.norm(jax.grad(loss)(w, xs, labels))
    assert cell.derivative_norm == pytest.approx(float(expected), rel=1e-4)
    source = cell.arrays["translation"].to_numpy().tobytes().decode()
    for name in "scan linalg.cholesky linalg.solve relu gelu log_softmax logsumexp cumsum".split():
        assert f"xp.{name}(" in source, source
