"""What the compiler would refuse still has a pattern.

Each function is linear in a 4 by 3 seed, so unit seeds give its true pattern.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.parts.reader import Reader
from gradmark.backends.sparsity import dependence
from gradmark.compiler.arrays.walking import in_order
from gradmark.diagnostics import diagnostic_of

JAX = Reader("gradmark.compiler.frontends.jax.lenient")
TORCH = Reader("gradmark.compiler.frontends.torch.lenient.reader")
BAND = (np.eye(12) + np.eye(12, k=1)).astype(np.float32)
DATA = np.random.default_rng(0).normal(size=(4, 4, 3)).astype(np.float32)
DATA[..., 0] += 9 * np.eye(4)  # each row is the argmax once


def image(x):
    return x.reshape(1, 1, 4, 3)


def flat(f):
    return lambda seed, y: [f(seed.reshape(4, 3), y).reshape(-1)]


def assert_exact(reader, f, put, name=""):
    """`f` is batched over seeds."""
    found = reader.pattern(lambda seed, y: f(seed[None], y), put(np.ones(12)), (put(DATA[0]),))
    sizes = sum(abs(np.asarray(f(put(np.eye(12)), put(y))[0])) for y in DATA)
    np.testing.assert_array_equal(found.pattern.toarray(), sizes.T > 1e-4, name)
    assert found.taken_to_be_dense == [], name


def with_keys(x, y):
    def body(carry, _):
        state, key = carry
        key, own = jax.random.split(key)
        return (state.at[jax.random.randint(own, (), 0, 4)].add(state[0]), key), None

    return lax.scan(body, (x, jax.random.key(0)), length=2)[0][0]


def in_halves(x, y):
    def body(state, row):
        return state + jnp.roll(state, 1) * row.reshape(4, 3), state

    rows = BAND[:3].astype(jnp.bfloat16)
    return lax.scan(body, x.astype(jnp.bfloat16), rows)[1].astype(x.dtype)


def counted_rows(x, y):
    def of_row(row, count):
        def step(state):
            return state[0] + jnp.roll(state[0], 1), state[1] + 1

        return lax.while_loop(lambda state: state[1] < count, step, (row, 0))[0]

    return jax.vmap(of_row)(x, np.array([0, 1, 2, 1]))


IN_JAX = {
    "dilated convolution": lambda x, y: lax.conv_general_dilated(
        image(x), image(y)[..., :2, :2], (2, 1), ((1, 0), (-1, 2)), (1, 2), (2, 1)
    ),
    "complex": lambda x, y: (BAND * 1j @ jnp.fft.fft(x).conj().reshape(-1) * (y[0, 0] + 1j)).imag,
    "bfloat16": in_halves,
    "keys": with_keys,
    "running sum": lambda x, y: lax.cumsum(x, 0, reverse=True),
    "one row, anywhere": lambda x, y: x.at[y[:, 0].argmax()].add(x[0]),
    "out of range": lambda x, y: x.at[np.array([9, 1])].set(x[2:]),
    "a constant switch": lambda x, y: lax.fori_loop(
        0, 2, lambda at, z: lax.switch(at, [jnp.negative, lambda z: z + z[0], jnp.flip], z), x
    ),
    "any number of steps": lambda x, y: lax.fori_loop(
        0, y[:, 0].argmax(), lambda _, z: z + jnp.roll(z, 1, 1), x
    ),
    "a count for each row": counted_rows,
}


@pytest.mark.parametrize("name", IN_JAX)
def test_jax(name):
    batched = jax.jit(jax.vmap(flat(IN_JAX[name]), (0, None)))
    assert_exact(JAX, batched, lambda x: jnp.asarray(x, jnp.float32))


def torch_functions():
    import torch
    from torch.nn import functional

    def through_views(x, y):
        z = torch.zeros(6, 6)
        z.diagonal()[:4] = x[:, 0]
        z[::2, 1::2] += x[:3].T
        z.view(-1)[5:9].add_(x[:, 1])
        z.T[4].zero_()
        return z[1:].reshape(-1)[::2]

    band = torch.from_numpy(BAND)
    return {
        "transposed convolution": lambda x, y: functional.conv_transpose2d(
            image(x), image(y)[..., :2, :2], None, 2, 1, 1
        ),
        "a reshape that copies, in a decomposition": lambda x, y: functional.unfold(image(x), 2),
        "complex": lambda x, y: (torch.fft.fft(x) * (y + 1j)).real,
        "bfloat16": lambda x, y: (band.bfloat16() @ x.bfloat16().view(-1)).float(),
        "a complex weight": lambda x, y: torch.lerp(x * 1j, x.roll(1) * 1j, torch.tensor(1j)).real,
        "views": through_views,
        "strides": lambda x, y: x.clone().as_strided((3, 2), (2, 1), 1),
        "a constant beside the seed": lambda x, y: x * torch.cat([x[0], torch.ones(1)])[3].item(),
        "a constant mask": lambda x, y: x[band[:4, :3] > 0],
        "one row, anywhere": lambda x, y: x.index_add(0, y[:, 0].argmax()[None], x[:1]),
        "a zero tangent": lambda x, y: torch.func.jvp(
            lambda z: z.index_add(0, torch.arange(4), y, alpha=2), (y + 1,), (x,)
        )[1],
    }


def test_torch():
    import torch

    def put(x):
        return torch.tensor(x, dtype=torch.float32)

    for name, f in torch_functions().items():

        def batched(seeds, y, f=f):
            return [torch.stack([flat(f)(seed, y)[0] for seed in seeds])]

        assert_exact(TORCH, batched, put, name)


def test_torch_is_followed_through_a_write_that_returns_nothing():
    import torch

    def for_each(x, y):
        z = x.clone()
        torch._foreach_add_([z[1:]], [x[:-1]])
        return z

    found = TORCH.pattern(flat(for_each), torch.ones(12), (torch.ones(4, 3),))
    assert found.pattern.toarray()[np.eye(12) + np.eye(12, k=-3) > 0].all()


def test_a_constant_that_a_loop_reads_is_copied_once():
    import torch

    band = torch.from_numpy(BAND)
    reading = TORCH.read(lambda x: band @ (band @ (band @ x)), [torch.ones(12)])
    assert sum(x.op == "captured" for x in in_order(reading.outputs)) == 1


def called_back(x, y):
    first = jax.pure_callback(np.flip, jax.ShapeDtypeStruct((3,), x.dtype), x[0])
    return jnp.concatenate([first, x[1] * jax.pure_callback(np.sin, first, y[0])])


def test_an_unknown_operation_of_jaxs_is_dense_and_is_named():
    found = JAX.pattern(flat(called_back), jnp.ones(12), (jnp.ones((4, 3)),))
    expected = np.eye(6, 12)
    expected[:3, :3] = 1
    np.testing.assert_array_equal(found.pattern.toarray(), expected)
    assert found.taken_to_be_dense == ["pure_callback"]


def test_a_pattern_that_is_too_dense_is_refused(monkeypatch):
    monkeypatch.setattr(dependence, "MAX_STORED", 20)
    with pytest.raises(UnsupportedError, match="for want of a rule for pure_callback") as raised:
        JAX.pattern(flat(called_back), jnp.ones(12), (jnp.ones((4, 3)),))
    assert diagnostic_of(raised.value).code == "pattern-too-dense"


def test_a_backend_without_a_front_end_is_told_to_state_the_pattern():
    with pytest.raises(UnsupportedError, match=r"state one with @problem\.sparsity"):
        Reader().pattern(lambda seed: [seed], np.ones(3), ())
