"""Snapshots of functions that use PyTorch's modules and JAX's transforms."""

import dataclasses
import types

import pytest

from gradmark.acceleration.state.watching import snapshot_of, watch
from gradmark.compiler.errors import UnsupportedError


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def model(torch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            nn = torch.nn
            self.layers = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.0), nn.Linear(2, 2))
            self.register_buffer("shift", torch.ones(2))
            self.temperature, self.step = 2.0, 0

        def forward(self, x):
            return (self.layers(x) + self.shift).sum() / self.temperature

    return Model()


def ids(arrays):
    return sorted(map(id, arrays))


def test_torch_parameters_and_buffers_are_read_from_their_slots(torch, model):
    x = torch.ones(2)
    snapshot = snapshot_of(model, [x])
    model.step += 1
    model.layers[0].weight = torch.nn.Parameter(torch.ones(2, 2))
    model.layers[2] = torch.nn.Linear(2, 2)
    model.shift = torch.zeros(2)
    assert ids(snapshot.read([x])) == ids([x, *model.parameters(), model.shift])


TORCH_CHANGES = {
    "mode": lambda torch, model: model.eval(),
    "setting": lambda torch, model: setattr(model, "temperature", 1.0),
    "layer's setting": lambda torch, model: setattr(model.layers[1], "p", 0.5),
    "layer": lambda torch, model: model.layers.__setitem__(1, torch.nn.Tanh()),
    "more layers": lambda torch, model: model.layers.append(torch.nn.Tanh()),
    "no bias": lambda torch, model: setattr(model.layers[0], "bias", None),
    "tie": lambda torch, model: setattr(model.layers[2], "weight", model.layers[0].weight),
    "hook": lambda torch, model: model.layers[0].register_forward_hook(print),
    "backward hook": lambda torch, model: model.register_full_backward_hook(print),
    "forward": lambda torch, model: setattr(model.layers[0], "forward", abs),
    "parametrization": lambda torch, model: torch.nn.utils.parametrizations.weight_norm(
        model.layers[0]
    ),
}


@pytest.mark.parametrize("change", TORCH_CHANGES.values(), ids=TORCH_CHANGES)
def test_a_change_to_a_torch_module_is_seen(torch, model, change):
    x = torch.ones(2)
    snapshot = snapshot_of(model, [x])
    assert snapshot.holds([x])
    change(torch, model)
    assert not snapshot.holds([x])


def test_a_global_hook_of_torch_is_seen_while_it_lasts(torch, model):
    x = torch.ones(2)
    snapshot = snapshot_of(model, [x])
    with torch.nn.modules.module.register_module_forward_hook(print):
        assert not snapshot.holds([x])
    assert snapshot.holds([x])


def test_a_torch_distribution_may_fill_its_lazy_properties(torch):
    prior = torch.distributions.Bernoulli(probs=torch.tensor(0.25))
    x = torch.ones(2)
    snapshot = snapshot_of(lambda x: prior.log_prob(x).sum(), [x])
    assert id(prior.logits) in ids(snapshot.read([x]))


def test_a_custom_operation_of_torch_is_watched_like_a_helper(torch):
    settings = {"power": 2}

    @torch.library.custom_op("watched::power", mutates_args=())
    def power(x: torch.Tensor) -> torch.Tensor:
        return x ** settings["power"]

    x = torch.ones(2)
    snapshot = snapshot_of(lambda x: power(x) + torch.ops.watched.power(x), [x])
    assert snapshot.holds([x])
    settings["power"] = 3
    assert not snapshot.holds([x])


def test_a_lazy_torch_module_is_refused_before_it_is_initialised(torch):
    layer, x = torch.nn.LazyLinear(3), torch.ones(2)
    with pytest.raises(UnsupportedError, match="lazy module"):
        snapshot_of(layer, [x])
    assert layer.has_uninitialized_params()
    assert layer(x).shape == (3,)


def test_storing_a_torch_argument_is_refused_even_if_it_is_already_there(torch, model):
    def loss(x):
        model.last = x
        return model(x)

    loss(x := torch.ones(2))
    with pytest.raises(UnsupportedError, match=r"changes model\.last"):
        snapshot_of(loss, run=lambda: loss(x))


def test_jax_wrappers_and_pytrees_are_seen_through(jax):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Weights:
        w: jax.Array

    settings, weights = {"beta": 1.0}, Weights(jax.numpy.ones(2))
    inner = jax.vmap(jax.checkpoint(lambda x: x * settings["beta"]))

    def loss(x):
        return inner(x + jax.tree.leaves(weights)[0]).sum()

    x = jax.numpy.zeros(2)
    snapshot = snapshot_of(loss, run=lambda: jax.eval_shape(lambda x: loss(x), x))
    weights.w = x
    assert ids(snapshot.read()) == [id(x)]
    settings["beta"] = 2.0
    assert not snapshot.holds()


def test_an_object_that_jax_knows_by_identity_is_not_taken_for_another(jax):
    class Settings:
        def __init__(self, beta):
            self.beta = beta

    scaled = jax.jit(lambda settings: settings.beta, static_argnums=0)
    scaled(first := Settings(1.0))  # so its Python does not run again
    snapshot = snapshot_of(scaled, [first])
    assert snapshot.holds([first])
    assert not snapshot.holds([Settings(2.0)])


def test_a_jax_tracer_is_not_left_in_a_cache(jax):
    cache = {}

    def loss(x):
        if "w" not in cache:
            cache["w"] = 2 * x
        return cache["w"]

    with pytest.raises(UnsupportedError, match="changes cache"):
        snapshot_of(loss, run=lambda: jax.eval_shape(lambda x: loss(x), 1.0))
    assert cache == {}


def test_a_stored_jax_tracer_is_told_from_a_counter(jax):
    log = [0] * 1000

    def count(x):
        log.append(1)

    def store(x):
        log.append(types.SimpleNamespace(doubled=2 * x))

    with watch(count) as counted:
        jax.eval_shape(count, 1.0)
    counted.require_no_stored_tracer()
    with watch(store) as stored:
        jax.eval_shape(store, 1.0)
    with pytest.raises(UnsupportedError, match="changes log"):
        stored.require_no_stored_tracer()
