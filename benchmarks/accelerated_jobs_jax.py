"""The JAX jobs of accelerated_jobs.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from accelerated_jobs_support import Program, Row, accelerated, start_row, times_of
from support import TINY

Job = Callable[[], Any]
DYNAMICS_STEPS, ADAM_STEPS, OVERHEAD_STEPS = (3, 3, 10) if TINY else (200, 50, 20_000)
MAX_ITERATIONS = 3 if TINY else 1000
TIME_STEP = 1e-3
MAX_OVERHEAD_S = 1e-6


def compared(title: str, program: Program, make: Callable[[Any], Job], tolerance: float) -> Row:
    fast = accelerated(program.loss, *program.arguments)
    times = times_of(program.name, [make(program.loss), make(fast.function)], tolerance)
    return fast.speed_up(title, times, program.target)


def lbfgs(program: Program) -> Iterator[Row]:
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    start, *data = program.arguments
    fit = partial(minimize, jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS})

    def make(loss: Any) -> Job:
        both = jax.jit(jax.value_and_grad(loss))

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = both(x, *data)
            return float(value), np.asarray(gradient)

        return lambda: fit(objective, np.asarray(start)).fun

    # SciPy's own tiny products would wait on BLAS's threads, which slows both sides.
    with threadpool_limits(1, user_api="blas"):
        yield compared(f"L-BFGS on `{program.name}`", program, make, tolerance=1e-5)


def dynamics(program: Program) -> Iterator[Row]:
    def make(energy: Any) -> Job:
        @jax.jit
        def simulate(start: jax.Array, *data: jax.Array) -> jax.Array:
            def leapfrog(state: Any, _: None) -> tuple[Any, None]:
                atoms, velocities = state
                velocities = velocities - TIME_STEP * jax.grad(energy)(atoms, *data)
                return (atoms + TIME_STEP * velocities, velocities), None

            at_rest = start, jnp.zeros_like(start)
            (end, _), _ = jax.lax.scan(leapfrog, at_rest, length=DYNAMICS_STEPS)
            return jnp.asarray(end - start)

        return lambda: simulate(*program.arguments).block_until_ready()

    yield compared(f"dynamics with `{program.name}` in a scan", program, make, tolerance=1e-6)


def adam(program: Program) -> Iterator[Row]:
    import optax

    optimiser = optax.adam(1e-3)
    start, *data = program.arguments

    def make(loss: Any) -> Job:
        @jax.jit
        def step(parameters: Any, state: Any, *data: jax.Array) -> Any:
            value, gradient = jax.value_and_grad(loss)(parameters, *data)
            updates, state = optimiser.update(gradient, state)
            return optax.apply_updates(parameters, updates), state, value

        def train() -> float:
            parameters, state = start, optimiser.init(start)
            for _ in range(ADAM_STEPS):
                parameters, state, value = step(parameters, state, *data)
            return float(value)

        return train

    yield compared(f"Adam on `{program.name}`", program, make, tolerance=1e-3)


def overhead() -> Iterator[Row]:
    """The whole of a step with a tiny kernel, which is more than what the call adds."""

    def loss(x: jax.Array) -> jax.Array:
        return jnp.asarray(jnp.linalg.solve(jnp.outer(x, x) + jnp.eye(2), x).sum())

    def make(f: Any) -> Job:
        def descend(_: int, x: jax.Array) -> Any:
            return x - 1e-5 * jax.grad(f)(x)

        loop = jax.jit(lambda x: jax.lax.fori_loop(0, OVERHEAD_STEPS, descend, x))
        return lambda: loop(x).block_until_ready()

    x = jnp.array([0.3, 0.4])
    fast = accelerated(loss, x)
    loops = times_of("overhead", [make(loss), make(fast.function)], tolerance=1e-3)
    times = [each / OVERHEAD_STEPS for each in loops]
    is_met = fast.function.report.accelerated and times[1] < MAX_OVERHEAD_S
    result = f"adds under {times[1] * 1e6:.2f} µs"
    yield fast.row("a tiny JAX loss in a compiled loop", times, result, "1 µs", is_met)


def start(program: Program) -> Iterator[Row]:
    def first_gradient(loss: Any) -> None:
        jax.block_until_ready(jax.jit(jax.value_and_grad(loss))(*program.arguments))

    def trace() -> None:
        jax.make_jaxpr(lambda *arguments: program.loss(*arguments))(*program.arguments)

    yield start_row(program, first_gradient, trace)
