"""Loops, branches and updates have the original's gradient, and are printed as a person's are."""

import loop_losses
import pytest
from loop_losses import OF_JAX, OF_TORCH, inputs
from translations import assert_as_the_original, translated

pytestmark = pytest.mark.usefixtures("default_dtypes")

EAGER = ["autograd-reverse", "torch-reverse"]


@pytest.mark.parametrize("loss", OF_JAX)
def test_jaxs_on_eager_frameworks(loss):
    assert_as_the_original(loss, inputs(), "jax", EAGER)


@pytest.mark.parametrize("loss", OF_TORCH)
def test_pytorchs_on_jax_with_its_short_integers(loss):
    assert_as_the_original(loss, inputs("float32"), "torch", ["jax-reverse", "autograd-reverse"])


@pytest.mark.slow
@pytest.mark.parametrize("loss", OF_JAX)
def test_jaxs_where_no_index_can_raise_an_error(loss):
    assert_as_the_original(loss, inputs("float32"), "jax", ["jax-reverse"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with_integers", "without_a_state", "branching"])
def test_jaxs_under_pytorchs_compiler(name):
    assert_as_the_original(getattr(loop_losses, name), inputs(), "jax", ["torch-compile"])


@pytest.mark.parametrize(
    ("name", "framework", "wanted", "unwanted"),
    [
        ("backwards", "jax", "reverse=True", ["flip", "take"]),
        ("by_columns", "torch", "xp.scan", ["take(x1, row"]),
        ("nested", "jax", "xp.scan", ["take"]),
        ("filling", "jax", "xp.scan", ["update_slice", "take"]),
        ("in_place", "torch", "xp.scan", ["update_slice", "take"]),
        ("gated", "jax", "xp.split", ["xp.take(x0, row"]),
        ("listed", "torch", "xp.vmap", ["stack"]),
        ("branching", "jax", "xp.switch", ["take"]),
    ],
)
def test_a_loop_is_handed_its_rows_and_gives_its_results(name, framework, wanted, unwanted):
    source = translated(getattr(loop_losses, name), inputs(), framework).source
    assert wanted in source
    assert [word for word in unwanted if word in source] == []
