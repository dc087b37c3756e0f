"""Lorenz-96 by Runge-Kutta steps: a loop, where compile time and memory grow with its length."""

import numpy as np
from numpy.random import Generator

from gradmark.problems.definition import Function, Inputs, problem
from gradmark.problems.errors import require_at_least
from gradmark.problems.kernels.lazy import LazyModule
from gradmark.problems.types import Array, Namespace

kernels = LazyModule("gradmark.problems.ode.kernels")

FORCING = 8.0
SETTLING_STEPS, SETTLING_STEP = 500, 0.02  # ten units of time reach the attractor


def inputs(rng: Generator, n: int = 40, steps: int = 100) -> Inputs:
    require_at_least(4, n=n)
    require_at_least(1, steps=steps)
    ring = np.arange(-2, n + 2) % n  # a state with its neighbours around the circle

    def on_the_attractor() -> Array:
        x, step = FORCING + rng.normal(size=n), _stepper(_gathering(np, ring), SETTLING_STEP)
        for _ in range(SETTLING_STEPS):
            x = step(x)
        return x

    return {"start": on_the_attractor(), "target": on_the_attractor(), "ring": ring, "steps": steps}


def _gathering(xp: Namespace, ring: Array) -> Function:
    def velocity(x: Array) -> Array:
        s = xp.take(x, ring, axis=0)
        return (s[3:-1] - s[:-4]) * s[1:-3] - x + FORCING

    return velocity


def _stages(velocity: Function, x: Array, h: float) -> tuple[Array, tuple[Array, ...]]:
    """The next state, and the four at which the velocity was taken."""
    k1 = velocity(x)
    k2 = velocity(x2 := x + h / 2 * k1)
    k3 = velocity(x3 := x + h / 2 * k2)
    k4 = velocity(x4 := x + h * k3)
    return x + h / 6 * (k1 + 2 * (k2 + k3) + k4), (x, x2, x3, x4)


def _stepper(velocity: Function, h: float) -> Function:
    return lambda x: _stages(velocity, x, h)[0]


def _distance(xp: Namespace, x: Array, target: Array) -> Array:
    gap = x - target
    return xp.sum(gap * gap)


@problem(
    inputs,
    wrt="start",
    sizes={"tiny": {"n": 5, "steps": 10}, "large": {"n": 1000, "steps": 1000}},
    name="ode",
)
def scan(xp: Namespace, start: Array, target: Array, ring: Array, steps: int) -> Array:
    """How far Lorenz-96 is from a target after one unit of time, for its first state."""
    step = _stepper(_gathering(xp, ring), 1 / steps)
    end, _ = xp.scan(lambda x, _: (step(x), None), start, length=steps)
    return _distance(xp, end, target)


ode = scan


@ode.variant
def checkpointed(xp: Namespace, start: Array, target: Array, ring: Array, steps: int) -> Array:
    step = xp.checkpoint(_stepper(_gathering(xp, ring), 1 / steps))
    end, _ = xp.scan(lambda x, _: (step(x), None), start, length=steps)
    return _distance(xp, end, target)


@ode.variant
def loop(xp: Namespace, start: Array, target: Array, ring: Array, steps: int) -> Array:
    x, step = start, _stepper(_gathering(xp, ring), 1 / steps)
    for _ in range(steps):
        x = step(x)
    return _distance(xp, x, target)


@ode.variant
def scan_of_rolls(xp: Namespace, start: Array, target: Array, steps: int) -> Array:
    """Quicker under torch.compile. As a loop, XLA would not compile ten steps of it in 100 s."""

    def velocity(x: Array) -> Array:
        return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + FORCING

    step = _stepper(velocity, 1 / steps)
    end, _ = xp.scan(lambda x, _: (step(x), None), start, length=steps)
    return _distance(xp, end, target)


@ode.rule
def adjoint(
    xp: Namespace, start: Array, target: Array, ring: Array, steps: int
) -> tuple[Array, Array]:
    h = 1 / steps

    def pulled(x: Array, g: Array) -> Array:
        """Through the velocity at x."""
        s, c = xp.take(x, ring, axis=0), xp.take(g, ring, axis=0)
        return c[1:-3] * s[:-4] - c[4:] * s[3:-1] + c[3:-1] * (s[4:] - s[1:-3]) - g

    def step_back(g: Array, stages: tuple[Array, ...]) -> tuple[Array, None]:
        g4 = pulled(stages[3], h / 6 * g)
        g3 = pulled(stages[2], h / 3 * g + h * g4)
        g2 = pulled(stages[1], h / 3 * g + h / 2 * g3)
        return g + pulled(stages[0], h / 6 * g + h / 2 * g2) + g2 + g3 + g4, None

    end, stages = xp.scan(lambda x, _: _stages(_gathering(xp, ring), x, h), start, length=steps)
    gradient, _ = xp.scan(step_back, 2 * (end - target), stages, reverse=True)
    return _distance(xp, end, target), gradient


@ode.rule(using="numba")
def fused(start: Array, target: Array, steps: int) -> Array:
    return kernels.loss_and_gradient(start, target, steps, FORCING)


@ode.rule(using="numba", op="value")
def fused_value(start: Array, target: Array, steps: int) -> Array:
    return kernels.loss(start, target, steps, FORCING)


@ode.cost
def least(start: Array, steps: int) -> dict[str, int]:
    return {"flops": 4 * steps * len(start) * 20, "bytes": 3 * start.nbytes}
