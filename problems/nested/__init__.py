"""A loss that holds a gradient, as a physics-informed network's does."""

from numpy.random import Generator

from gradmark.problems.definition import Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.nested.kernels")

Layers = dict[str, Array]


def inputs(rng: Generator, hidden: int = 10, points: int = 1000) -> Inputs:
    require_at_least(1, hidden=hidden, points=points)
    layers = {
        "W1": rng.normal(size=(2, hidden)) / 2**0.5,
        "b1": rng.normal(size=hidden) / 2,
        "W2": rng.normal(size=(hidden, 4)) / hidden**0.5,
        "b2": rng.normal(size=4) / 2,
    }
    return {"layers": layers, "x": rng.normal(size=(points, 2))}


def _summed_output(xp: Namespace, layers: Layers, x: Array) -> Array:
    return xp.sum(xp.tanh(x @ layers["W1"] + layers["b1"]) @ layers["W2"] + layers["b2"])


@problem(
    inputs,
    wrt="layers",
    sizes={"tiny": {"hidden": 3, "points": 5}, "large": {"hidden": 100, "points": 100_000}},
    name="nested",
)
def inner_reverse(xp: Namespace, layers: Layers, x: Array) -> Array:
    """The sum of a network's gradient for its inputs, to be differentiated for its weights."""
    return xp.sum(xp.grad(lambda x: _summed_output(xp, layers, x))(x))


nested = inner_reverse


@nested.variant
def inner_forward(xp: Namespace, layers: Layers, x: Array) -> Array:
    # The points do not interact, so one pass moves a coordinate of them all: two, not 2 × points.
    slopes = xp.grad(lambda shift: _summed_output(xp, layers, x + shift), mode="forward")
    return xp.sum(slopes(xp.zeros(2)))


@nested.rule
def by_hand(xp: Namespace, layers: Layers, x: Array) -> tuple[Array, Layers]:
    hidden = xp.tanh(x @ layers["W1"] + layers["b1"])
    slope = 1 - hidden * hidden
    into, out = xp.sum(layers["W1"], axis=0), xp.sum(layers["W2"], axis=1)
    slopes, bend, gain = xp.sum(slope, axis=0), hidden * slope, -2 * into * out
    return xp.sum(slopes * into * out), {
        "W1": slopes * out + gain * (x.T @ bend),
        "b1": gain * xp.sum(bend, axis=0),
        "W2": (slopes * into)[:, None] + xp.zeros_like(layers["W2"]),
        "b2": xp.zeros_like(layers["b2"]),
    }


@nested.rule(using="numba")
def fused(layers: Layers, x: Array) -> tuple[Array, Layers]:
    loss, W1, b1, W2, b2 = kernels.loss_and_gradient(layers["W1"], layers["b1"], layers["W2"], x)
    return loss, {"W1": W1, "b1": b1, "W2": W2, "b2": b2}


@nested.rule(using="numba", op="value")
def fused_value(layers: Layers, x: Array) -> Array:
    return kernels.loss(layers["W1"], layers["b1"], layers["W2"], x)


@nested.cost
def least(layers: Layers, x: Array) -> dict[str, int]:
    """A tanh is counted as 20 flops."""
    return {"flops": 30 * len(x) * len(layers["b1"]), "bytes": x.nbytes}
