"""In 16 bits, a step is excused only what the problem's own step suffers."""

import pytest

TORCH = """
import torch, gradmark, torch.nn.functional as F

def inputs(rng):
    m = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
    return {"m": m, "o": OPTIMISER(m.parameters(), lr=RATE), "x": rng.normal(size=(16, 8))}

def take(m, o, x, factor=1, forward=None, noise=0):
    o.zero_grad()
    F.cross_entropy((forward or m)(x), torch.arange(16) % 3).backward()
    for p in m.parameters():
        p.grad *= 1 + noise * (-1) ** torch.arange(p.numel()).reshape(p.shape)
    o.param_groups[0]["lr"] = RATE * factor
    o.step()
    o.param_groups[0]["lr"] = RATE

@gradmark.problem(inputs, wrt="m", op="step", using="torch")
def step(m, o, x):
    take(m, o, x)

@step.variant(using="torch")
def rounds_otherwise(m, o, x):
    take(m, o, x, forward=lambda x: m[2](2 * (2 * (x @ m[0].weight.T + m[0].bias)).sigmoid() - 1))

@step.variant(using="torch")
def off_in_16_bits(m, o, x):
    take(m, o, x, FACTOR if x.dtype == torch.bfloat16 else 1)
"""


def statuses(project, options):
    cells = project.by("variant", f"check --problem p.py {options}", 1)
    return {name: cell["status"] for name, cell in cells.items()}


@pytest.mark.parametrize(
    ("optimiser", "rate", "factor"),
    [("SGD", 0.3, 1.12), ("SGD", 0.01, 1.25), ("AdamW", 1e-3, 0.85)],
)
def test_a_wrong_rate_is_told_from_round_off(project, optimiser, rate, factor):
    project.write(
        "p.py", TORCH, f"OPTIMISER, RATE, FACTOR = torch.optim.{optimiser}, {rate}, {factor}"
    )
    found = statuses(project, "--backend torch-reverse --dtype bfloat16")
    assert found == {"step": "ok", "rounds_otherwise": "ok", "off_in_16_bits": "wrong"}


def test_a_slight_fault_of_every_dtype_and_noise_of_its_own_are_wrong(project):
    source = """
    OPTIMISER, RATE = torch.optim.SGD, 0.3
    step.variant(name="slight", using="torch")(lambda m, o, x: take(m, o, x, 1.02))

    @step.variant(using="torch")
    def noisy(m, o, x):
        take(m, o, x, noise=0.12 * (x.dtype == torch.bfloat16))
    """
    project.write("p.py", TORCH, source)
    found = statuses(project, "--backend torch-reverse --dtype bfloat16 --variant slight,noisy")
    assert found == {"slight": "wrong", "noisy": "wrong"}


def test_autocast_is_no_fault_and_hides_none(project):
    source = """
    OPTIMISER, RATE = torch.optim.Adam, 1e-3

    def mixed(m):
        return torch.autocast("cpu", torch.bfloat16)(m.forward)

    step.variant(name="mixed", using="torch")(lambda m, o, x: take(m, o, x, 1, mixed(m)))
    step.variant(name="off", using="torch")(lambda m, o, x: take(m, o, x, 1.1, mixed(m)))
    """
    project.write("p.py", TORCH, source)
    found = statuses(project, "--backend torch-reverse --dtype float32 --variant mixed,off")
    assert found == {"mixed": "ok", "off": "wrong"}


def test_a_compiled_step_of_optax(project):
    source = """
    import gradmark, jax, jax.numpy as jnp, optax

    def inputs(rng):
        w = [jnp.asarray(rng.normal(size=shape) / 4) for shape in ((8, 32), (32, 3))]
        return {"w": w, "state": optax.adamw(0.01).init(w), "x": rng.normal(size=(16, 8))}

    @gradmark.problem(inputs, wrt="w", op="step", using="jax")
    def step(w, state, x, rate=0.01):
        slopes = jax.grad(lambda w: jnp.square(jnp.tanh(x @ w[0]) @ w[1] - 1).mean())(w)
        updates, state = optax.adamw(rate).update(slopes, state, w)
        return optax.apply_updates(w, updates), state

    @step.variant(using="jax")
    def off(w, state, x):
        return step(w, state, x, 0.0112 if x.dtype == jnp.bfloat16 else 0.01)
    """
    project.write("p.py", source)
    found = statuses(project, "--backend jax-reverse --dtype bfloat16")
    assert found == {"step": "ok", "off": "wrong"}
