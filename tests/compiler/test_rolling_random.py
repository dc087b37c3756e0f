"""Random Python loops, in most of which one step departs from the others.

Each is run on tensors and rolled, and on complex NumPy arrays, which give the exact derivative.
"""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from gradmark.backends.fused.xp import XP
from gradmark.compiler.arrays import rules, tensors, updates
from gradmark.compiler.arrays.replay import replay
from gradmark.compiler.arrays.rewrites.rolling import rolled
from gradmark.compiler.arrays.verifier import verify
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.compiling import Fused
from gradmark.compiler.lengths import generalising

TINY = 1e-30
ON_TENSORS = SimpleNamespace(
    tanh=XP.tanh,
    sin=XP.sin,
    stack=XP.stack,
    held=lambda a: tensors.apply("stop_gradient", a),
    ruled=rules.ruled,
    written=lambda buffer, t, row: updates.update_slice(buffer, row[None], [t, 0]),
)
ON_COMPLEX = SimpleNamespace(
    tanh=np.tanh,
    sin=np.sin,
    stack=np.stack,
    held=lambda a: a.real + 0j,
    ruled=lambda value, linear: value.real + 1j * linear.imag,
    written=lambda buffer, t, row: np.concatenate([buffer[:t], row[None], buffer[t + 1 :]]),
)
OPERATIONS = [
    lambda xp, a, b, c: xp.tanh(a + b),
    lambda xp, a, b, c: xp.tanh(a - b),
    lambda xp, a, b, c: xp.sin(a * c) * b,
    lambda xp, a, b, c: xp.tanh(a + c + b[::-1]),
    lambda xp, a, b, c: xp.sin(a + xp.held(b)),
    lambda xp, a, b, c: xp.ruled(xp.sin(a), 0.5 * b),
    lambda xp, a, b, c: xp.tanh(a * b.sum()),
]
NUMBERS = [lambda t: 0.7, lambda t: 0.01 * t, lambda t: 0.9**t, lambda t: t % 3 - 1]
INDICES = [lambda t: t, lambda t: 2 * t, lambda t: -1 - t, lambda t: t // 2, lambda t: t * t % 7]


def random_statement(rng, earlier):
    def operand():
        return rng.choice(
            [
                ("local", rng.randrange(earlier)) if earlier else ("weight", 0),
                ("state", rng.choice([1, 1, 1, 2, 3, 18])),
                ("row", rng.choice(INDICES)),
                ("weight", rng.randrange(2)),
                ("listed", rng.choice([1, -1])),
                ("buffer", rng.choice([0, 1])),
            ]
        )

    last = ("local", earlier - 1) if earlier else ("state", 1)
    return [rng.choice(OPERATIONS), last, operand(), rng.choice(NUMBERS)]


def random_loss(seed):
    def loss(xp, x, u, v):
        rng, listed, total = random.Random(seed), [x[t] for t in range(48)], 0
        for _ in range(rng.choice([1, 1, 2])):
            body = [random_statement(rng, at) for at in range(rng.randint(1, 4))]
            odd_body, odd_step = [[*it] for it in body], rng.choice([0, 1, 20, 46, 47, None])
            at, part = rng.randrange(len(body)), rng.randrange(4)
            odd_body[at][part] = random_statement(rng, at)[part]
            states, results, buffer = [x[t] for t in range(17)] + [u], [], x[:49]
            has_a_total = rng.random() < 0.5
            for t in range(48):
                made = []
                read = {
                    "local": made.__getitem__,
                    "state": lambda delay, states=states: states[-delay],
                    "row": lambda index, t=t: x[index(t)],
                    "weight": [u, v].__getitem__,
                    "listed": lambda sign, t=t, listed=listed: listed[::sign][t],
                    "buffer": lambda ahead, t=t, buffer=buffer: buffer[t + ahead],
                }
                for operation, *operands, number in odd_body if t == odd_step else body:
                    a, b = (read[source](which) for source, which in operands)
                    made.append(operation(xp, a, b, number(t)))
                states.append(made[-1])
                results.append(made[0])
                buffer = xp.written(buffer, t + 1, made[-1])
                if has_a_total:
                    total += made[-1].sum()
            listed = results
            endings = [states[-1], states[-2], states[30], xp.stack(results), sum(results), buffer]
            for ending in rng.sample(endings, 2):
                total = total + xp.sin(ending).sum()
        return total

    return loss


def random_arrays(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in [(96, 2), (2,), (2,)]]


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.slow)])
def test_values_are_kept_to_the_bit_and_most_loops_are_rolled(seeds):
    shrunk = 0
    for seed in seeds:
        arrays = random_arrays(seed)
        given = [tensors.argument(at, x.shape, x.dtype, True) for at, x in enumerate(arrays)]
        outputs = [random_loss(seed)(ON_TENSORS, *given)]
        short = rolled(outputs)
        verify(short)
        assert replay(short, arrays) == replay(outputs, arrays), seed
        shrunk += len(in_order(short)) < len(in_order(outputs)) / 2
    assert shrunk > 0.8 * len(seeds)


@pytest.mark.parametrize("seed", range(4, 8))
def test_gradients_are_kept(seed, monkeypatch):
    monkeypatch.setattr(generalising, "MAX_PROBED", 0)
    loss, arrays, direction = random_loss(seed), random_arrays(seed), random_arrays(seed + 1)
    exact = loss(ON_COMPLEX, *(x + TINY * 1j * d for x, d in zip(arrays, direction, strict=True)))
    [value], gradients = Fused(lambda *given: [loss(ON_TENSORS, *given)], 3, "float64")(*arrays)
    slope = sum(np.vdot(g, d) for g, d in zip(gradients, direction, strict=True))
    np.testing.assert_allclose([value, slope], [exact.real, exact.imag / TINY], 1e-7)
