"""What a script or a notebook defines reaches the workers whole."""

import subprocess
import sys

import pytest
import torch

JAX = """
import dataclasses, equinox as eqx, jax, jax.numpy as jnp, optax, gradmark
from flax.training.train_state import TrainState

@jax.custom_vjp
def doubled(x):
    return x

doubled.defvjp(lambda x: (doubled(x), None), lambda _, g: (2 * g,))

class Line(eqx.Module):
    w: jax.Array
    power: int = eqx.field(static=True, default=2)

    def __call__(self, x):
        return jnp.sum((self.w * x.values) ** self.power)

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Batch:
    values: jax.Array

class State(TrainState):
    seen: jax.Array

def step(state, x):
    gradient = jax.grad(lambda p: jnp.sum((p["w"] * x) ** 2))(state.params)
    return state.apply_gradients(grads=gradient, seen=state.seen + x)

x, options = jnp.arange(3.0), dict(backend="jax-reverse", quick=True, progress=False)
both = {"right": lambda m, b: m(b), "planted": lambda m, b: doubled(m(b))}
cells = gradmark.measure(both, Line(jnp.ones(3)), Batch(x), **options).cells
state = State.create(apply_fn=None, params={"w": x + 1}, tx=optax.sgd(0.1), seen=x)
cells += gradmark.measure(step, state, x, op="step", **options).cells
cells = {cell.identity.variant: cell for cell in cells}
for name in ("right", "step"):
    assert (cells[name].status, cells[name].check) == ("ok", "full"), cells[name]
assert abs(cells["right"].derivative_norm - 68**0.5) < 1e-5
assert "train.py:9" in cells["planted"].reason, cells["planted"].reason
"""


def test_a_scripts_own_pytrees_and_custom_rules(tmp_path):
    (tmp_path / "train.py").write_text(JAX)
    done = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def lbfgs(model, x):
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def step(model, x):
        def closure():
            optimiser.zero_grad()
            (loss := model(x).square().mean()).backward()
            return loss

        return optimiser.step(closure)

    return step, (model, x)


def scaled(model, x):
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")

    def step(model, x):
        optimiser.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        scaler.step(optimiser)
        scaler.update()

    return step, (model, x)


def in_a_closure(model, x):
    step, _ = scaled(model, x)
    return lambda x: step(model, x), (x,)


@pytest.mark.parametrize(
    ("make", "doubt"),
    [(scaled, None), (lbfgs, "several gradients"), (in_a_closure, "wrt leaves out")],
)
def test_a_step_says_what_its_check_leaves_out(measure, make, doubt):
    torch.manual_seed(0)
    model = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2))
    step, arguments = make(model, torch.randn(8, 3))
    [cell] = measure(step, *arguments, op="step", backend="torch-reverse").values()
    assert (cell.status, cell.check) == ("ok", "partial" if doubt else "full"), (
        cell.reason,
        cell.notes,
    )
    assert not doubt or doubt in " ".join(cell.notes)


def test_a_gradient_for_the_data_by_default_gets_a_note(measure):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, cotangent):
            return 2 * cotangent

    model, x = torch.nn.Linear(3, 1).bfloat16(), torch.ones(2, 3).bfloat16()
    [cell] = measure(lambda x: Doubled.apply(model(x)).sum(), x, backend="torch-reverse").values()
    assert "the gradient is for x" in " ".join(cell.notes)
    assert "def backward" in cell.reason
