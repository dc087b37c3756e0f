"""A library's own function may stop a gradient inside. That is no fault, and hides none."""

import pytest

TORCH = """
import torch, gradmark, torch.nn.functional as F
from torch.ao import quantization
from torch.nn.utils import parametrizations

class Leaky(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, g: 1.05 * g)

def add(name, f, make=torch.nn.Identity):
    def inputs(rng):
        return {"m": torch.nn.Sequential(torch.nn.Linear(5, 5), make()), "x": torch.randn(6, 5)}

    def loss(m, x, before=lambda h: h):
        return (f(m[1](before(m[0](x))), x) + 0.3).sin().sum()

    problem = gradmark.problem(inputs, wrt="m", name=name, using="torch")(loss)
    problem.variant(name="faulty", using="torch")(lambda m, x: loss(m, x, Leaky.apply))
    globals()[name] = problem

def clamped(h, x):
    h = h.clone()
    with torch.no_grad():
        h[1:].clamp_(min=0)
    return h

def layer(wrap):
    return lambda: wrap(torch.nn.Linear(5, 3))

def calibrated():
    module = quantization.default_per_channel_weight_fake_quant()
    module(torch.randn(6, 5))
    return module

def learned(h, x):
    scale, zero = 0.1 + h[0].square() / 9, 3 + h[1] / 9
    return torch._fake_quantize_learnable_per_channel_affine(h, scale, zero, 1, 0, 7, 0.5)

as_it_is = lambda h, x: h
"""
CASES = {
    "gumbel": "lambda h, x: F.gumbel_softmax(h, hard=True) * x",
    "gaussian": "lambda h, x: F.gaussian_nll_loss(h, x, h.sigmoid(), eps=0.5)",
    "cosine": "lambda h, x: F.cosine_similarity(h, x, eps=2.0)",
    "normal": "lambda h, x: torch.normal(h, 1.0) * h",
    "written": "clamped",
    "rounded": "lambda h, x: torch.fake_quantize_per_tensor_affine(h, 0.2, 3, 0, 7)",
    "observed": "as_it_is, calibrated",
    "fused": "as_it_is, quantization.FusedMovingAvgObsFakeQuantize",
    "learnable": "learned",
    "orthogonal": "as_it_is, layer(parametrizations.orthogonal)",
    "spectral": "as_it_is, layer(parametrizations.spectral_norm)",
}


@pytest.mark.parametrize("name", CASES)
def test_a_stop_inside_pytorch_is_meant_and_a_fault_beside_it_is_found(project, name):
    project.write("p.py", TORCH, f"add({name!r}, {CASES[name]})")
    cells = project.by("variant", "check --problem p.py --backend torch-reverse --dtype float32", 1)
    faulty = cells.pop("faulty")
    [sound] = cells.values()
    assert (sound["status"], sound["check"]) == ("ok", "full"), (sound["reason"], sound["notes"])
    assert faulty["status"] == "wrong" and "hand-written" in faulty["reason"], faulty["reason"]


def test_a_gradient_that_optax_scales_is_meant(project):
    source = """
    import gradmark, jax.numpy as jnp, optax

    @gradmark.problem(lambda rng: {"x": rng.normal(size=5)}, wrt="x", using="jax")
    def scaled(x, share=0.5):
        return jnp.sin(optax.scale_gradient(x, share)) @ x

    scaled.variant(name="other_share", using="jax")(lambda x: scaled(x, 0.6))
    scaled.variant(name="unscaled", using="jax")(lambda x: scaled(x, 1.0))
    """
    project.write("p.py", source)
    cells = project.by("variant", "check --problem p.py --backend jax-reverse --dtype float32", 1)
    assert (cells["scaled"]["status"], cells["scaled"]["check"]) == ("ok", "full")
    assert "stops a gradient" in " ".join(cells["scaled"]["notes"])
    assert cells["other_share"]["status"] == cells["unscaled"]["status"] == "wrong"
