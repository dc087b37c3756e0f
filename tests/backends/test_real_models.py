"""Training code of other people's libraries, unchanged, on the eager and the compiled backend."""

import importlib

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.slow
TORCH = ["gpt2", "bert", "resnet", "encoder_under_autocast"]
JAX = ["flax_linen", "flax_nnx", "numpyro_density", "diffrax_checkpointed", "diffrax_backsolve"]
# Each has two like layers, and its rule is planted in the second.
LAYERS = {
    "gpt2": "transformer.h",
    "bert": "bert.encoder.layer",
    "encoder_under_autocast": "0.layers",
}


def loss_of(name, planted):
    """With its arguments and its options. One layer has half as many kernels to compile."""
    if name in JAX:
        return getattr(importlib.import_module("real_models.jax_models"), name)(planted)
    importlib.import_module("torch").manual_seed(0)
    f, args, options = getattr(importlib.import_module("real_models.torch_models"), name)(planted)
    if name in LAYERS:
        del args[0].get_submodule(LAYERS[name])[0]
    return f, args, options


@pytest.mark.parametrize("name", TORCH + JAX)
def test_it_is_right_and_a_planted_rule_is_wrong(name, measure, monkeypatch):
    """In one test, since the two have most of their kernels in common."""
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")

    def cells_of(planted):
        f, args, options = loss_of(name, planted)
        return measure(f, *args, quick=True, timeout=900, **options)

    right = cells_of(planted=False)
    assert len(right) == 2
    for backend, cell in right.items():
        assert (cell.status, cell.identity.dtype) == ("ok", "float32"), cell.reason
        has_own_draws = backend == "torch-compile" and name != "resnet"
        assert cell.check == ("partial" if has_own_draws else "full"), cell.notes

    wrong = cells_of(planted=True)
    assert [cell.status for cell in wrong.values()] == ["wrong"] * 2, wrong
    for cell in wrong.values():
        assert "the gradient of" in cell.reason
