"""A script's pytree classes reach the workers as the same trees, and no array is left out."""

import dataclasses
import pickle
import subprocess
import sys
from collections import UserDict, deque, namedtuple
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import in_a_fresh_process

from gradmark.problems import from_call, pytree_classes, reducers
from gradmark.problems.errors import ProblemError, WrtError
from gradmark.problems.inputs.values import InputValues

NAMED, NUMBERED = [".w", ".b"], ["[<flat index 0>]", "[<flat index 1>]"]
PATHS = {
    "marked": NAMED,
    "listed": NAMED,
    "fields": NAMED,
    "functions": NUMBERED,
    "keyed": NAMED,
    "imported": NUMBERED,
    "methods": NUMBERED,
    "keyed methods": NAMED,
    "static": ["[0]", "[3]"],
    "equinox": NAMED,
    "struct": NAMED,
    "node": NAMED,
    "named tuple": NAMED,
    "local": NAMED,
    "nested": [".w.w.w", ".b['in'].b.b"],
}


def doubled_and_sent_on(pickles):
    """For each pickle, its tree's doubled leaves by path and a new pickle; or the refusal."""
    seen, sent = {}, {}
    for name, pickled in pickles.items():
        try:
            closure = pickle.loads(pickled)
        except ProblemError as error:
            seen[name] = str(error)
            continue
        doubled = jax.tree.map(lambda leaf: 2 * leaf, closure())
        leaves = jax.tree.leaves_with_path(doubled)
        seen[name] = [(jax.tree_util.keystr(path), leaf.item()) for path, leaf in leaves]
        assert getattr(doubled, "power", 3) == 3
        sent[name] = reducers.dumps(closure)
    return seen, sent


@pytest.fixture(scope="module")
def seen_by_workers(tmp_path_factory):
    """By one that loads the script's pickles, and by another that loads that worker's."""
    path = tmp_path_factory.mktemp("trees") / "pickles"
    subprocess.run([sys.executable, Path(__file__).with_name("pytree_script.py"), path], check=True)
    first, sent = in_a_fresh_process(doubled_and_sent_on, pickle.loads(path.read_bytes()))
    return first, in_a_fresh_process(doubled_and_sent_on, sent)[0]


@pytest.mark.parametrize("name", PATHS)
def test_a_scripts_class_is_the_same_tree_in_every_worker(seen_by_workers, name):
    for seen in seen_by_workers:
        assert seen[name] == list(zip(PATHS[name], [2.0, 4.0], strict=True))


def test_an_object_that_loses_a_leaf_on_the_way_is_refused(seen_by_workers):
    assert "a Forgetful reaches a worker with other leaves" in seen_by_workers[0]["forgetful"]


def test_a_class_whose_registration_is_not_found_is_refused(monkeypatch):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        w: np.ndarray

    monkeypatch.setattr(pytree_classes, "_registry", dict)
    seen, _ = in_a_fresh_process(doubled_and_sent_on, {"it": reducers.dumps(Layer(np.ones(3)))})
    assert "a Layer reaches a worker with other leaves" in seen["it"]


@dataclasses.dataclass
class Unregistered:
    w: object


@dataclasses.dataclass(slots=True)
class Slotted:
    w: object


class Holder(eqx.Module):
    held: object


def variables_of(p, other=None):
    call = from_call.problem_of(lambda p, other: 0.0, [p, other], {}, 0, None, (), True)
    return InputValues.make(call.problem, {}, 0, None).variable_names


W = np.ones(3)


@pytest.mark.parametrize(
    ("part", "place"),
    [
        (Unregistered(W), ".w"),
        (Slotted({"deep": [W]}), ".w['deep'][0]"),
        (Holder(Unregistered(W)), ".held.w"),
        (SimpleNamespace(w=Holder(W)), ".w.held"),
        (UserDict(w=W), "['w']"),
        (deque([W]), "[0]"),
        (partial(np.dot, W), ".args[0]"),
        (np.array([W, None], object), ".flat[0]"),
        (sparse.eye_array(3), ""),
        (pd.Series(W), ""),
        (pd.DataFrame({"w": W}), ""),
    ],
)
def test_floats_that_a_gradient_would_leave_out_are_refused(part, place):
    with pytest.raises(WrtError) as refusal:
        variables_of({"scale": W, "part": part})
    assert f"leave out the floats in p['part']{place}," in str(refusal.value)
    assert variables_of({"scale": W}, part) == ["p['scale']"]


def test_settings_and_functions_may_stand_beside_the_variables():
    cyclic = Unregistered(None)
    cyclic.w = [cyclic, 0.1, np.arange(3)]
    others = [cyclic, jax.nn.relu, jax.jit(lambda x: x * W), np.random.default_rng(0), np.float32]
    assert variables_of({"scale": W, "others": others}) == ["p['scale']"]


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


def test_a_registered_subclass_of_a_container_has_the_leaves_that_it_names(measure):
    class Table(dict):
        pass

    class Pair(namedtuple("Pair", "w scale")):
        pass

    register = jax.tree_util.register_pytree_node
    register(Table, lambda it: ([it["w"]], it["scale"]), lambda s, w: Table(w=w[0], scale=s))
    register(Pair, lambda it: ([it.w], it.scale), lambda s, w: Pair(w[0], s))

    def loss(p):
        table, pair = p
        return table["scale"] * (table["w"] ** 2).sum() + pair.scale * (pair.w**2).sum()

    p = Table(w=jax.numpy.array([3.0]), scale=1.0), Pair(jax.numpy.array([2.0]), 2.0)
    [cell] = measure(loss, p, backend="jax-reverse", quick=True).values()
    assert (cell.status, cell.derivative_norm) == ("ok", pytest.approx(10))  # of 6 and 8
