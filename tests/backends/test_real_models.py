"""Training code of other people's libraries, unchanged, on the eager and the compiled backend."""

import sys

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.slow
TORCH = ["gpt2", "bert", "resnet", "encoder_under_autocast"]
JAX = ["flax_linen", "flax_nnx", "numpyro_density", "diffrax_checkpointed", "diffrax_backsolve"]


@pytest.fixture(params=TORCH + JAX)
def model(request, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    name = f"real_models.{'torch' if request.param in TORCH else 'jax'}_models"
    __import__(name)
    if request.param in TORCH:
        sys.modules["torch"].manual_seed(0)
    return getattr(sys.modules[name], request.param)


def test_it_is_right(model, measure):
    f, args, options = model()
    cells = measure(f, *args, quick=True, timeout=900, **options)
    assert len(cells) == 2
    for backend, cell in cells.items():
        assert (cell.status, cell.identity.dtype) == ("ok", "float32"), cell.reason
        has_own_draws = backend == "torch-compile" and model.__name__ != "resnet"
        assert cell.check == ("partial" if has_own_draws else "full"), cell.notes


def test_a_planted_rule_is_wrong(model, measure):
    f, args, options = model(planted=True)
    cells = measure(f, *args, quick=True, timeout=900, **options)
    assert [cell.status for cell in cells.values()] == ["wrong"] * 2, cells
    for cell in cells.values():
        assert "the gradient of" in cell.reason
