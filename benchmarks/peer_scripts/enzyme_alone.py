"""Seven problems as a user of enzyme-ad writes them: `jit(value_and_grad(enzyme_jax_ir()(f)))`.

It imports no gradmark. Enzyme has no derivative for LAPACK's routines, so the Kalman filter has its
own small inverse and Cholesky factor.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from enzyme_ad.jax import enzyme_jax_ir
from jax.nn import log_softmax, logsumexp

jax.config.update("jax_enable_x64", True)


def differentiated(f, inputs, variables, constants):
    arrays = [jnp.asarray(inputs[name]) for name in (*variables, *constants)]
    compiled = jax.jit(jax.value_and_grad(enzyme_jax_ir()(f), tuple(range(len(variables)))))

    def call():
        value, gradients = jax.block_until_ready(compiled(*arrays))
        return value, list(gradients)

    return call


def trimap(inputs, backend):
    def loss(Y, i, j, k, w):
        anchor = Y[i]
        a = 1 + jnp.sum((anchor - Y[j]) ** 2, axis=1)
        b = 1 + jnp.sum((anchor - Y[k]) ** 2, axis=1)
        return jnp.mean(w * a / (a + b))

    return differentiated(loss, inputs, ["Y"], ["i", "j", "k", "w"])


def gemm(inputs, backend):
    return differentiated(lambda W, x: jnp.sum((W @ x) ** 2), inputs, ["W"], ["x"])


def contraction(inputs, backend):
    contract = partial(jnp.einsum, f"{inputs['layout']},jl->ik")
    return differentiated(lambda W, v: jnp.sum(contract(W, v) ** 2), inputs, ["W"], ["v"])


def embedding(inputs, backend):
    def loss(table, index, upstream):
        return jnp.sum(table[index] * upstream)

    return differentiated(loss, inputs, ["table"], ["index", "upstream"])


def inverse(matrix):
    """By Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""
    count = len(matrix)
    rows = list(jnp.concatenate([matrix, jnp.eye(count)], axis=1))
    for at in range(count):
        pivot = rows[at] / rows[at][at]
        rows = [pivot if other == at else row - row[at] * pivot for other, row in enumerate(rows)]
    return jnp.stack(rows)[:, count:]


def cholesky_diagonal(matrix):
    roots = []
    for _ in range(len(matrix)):
        roots.append(jnp.sqrt(matrix[0, 0]))
        column = matrix[1:, 0] / roots[-1]
        matrix = matrix[1:, 1:] - jnp.outer(column, column)
    return jnp.stack(roots)


def kalman(inputs, backend):
    def likelihood(transition, log_process, log_noise, readout, ys):
        observed, states = readout.shape
        process, noise = jnp.diag(jnp.exp(log_process)), jnp.diag(jnp.exp(log_noise))

        def step(belief, y):
            mean, covariance = belief
            error, cross = y - readout @ mean, readout @ covariance
            spread = cross @ readout.T + noise
            precision = inverse(spread)
            weights, gain = precision @ error, precision @ cross
            mean, covariance = mean + weights @ cross, covariance - cross.T @ gain
            covariance = transition @ covariance @ transition.T + process
            surprise = error @ weights / 2 + jnp.sum(jnp.log(cholesky_diagonal(spread)))
            return (transition @ mean, (covariance + covariance.T) / 2), surprise

        _, surprises = jax.lax.scan(step, (jnp.zeros(states), jnp.eye(states)), ys)
        return -jnp.sum(surprises) - len(ys) * observed * math.log(2 * math.pi) / 2

    variables = ["transition", "log_process", "log_noise"]
    return differentiated(likelihood, inputs, variables, ["readout", "ys"])


def hmm(inputs, backend):
    def likelihood(initial, transition, means, log_scales, ys):
        z = (ys[:, None] - means) * jnp.exp(-log_scales)
        emissions = -0.5 * z * z - log_scales - 0.5 * math.log(2 * math.pi)
        moves = log_softmax(transition, axis=1)

        def step(prior, emission):
            joint = prior + emission
            evidence = logsumexp(joint)
            return logsumexp((joint - evidence)[:, None] + moves, axis=0), evidence

        return jnp.sum(jax.lax.scan(step, log_softmax(initial), emissions)[1])

    variables = ["initial", "transition", "means", "log_scales"]
    return differentiated(likelihood, inputs, variables, ["ys"])


def ode(inputs, backend):
    steps = int(inputs["steps"])
    h = 1 / steps

    def distance(start, target, ring):
        def velocity(x):
            s = x[ring]
            return (s[3:-1] - s[:-4]) * s[1:-3] - x + 8.0

        def step(x, _):
            k1 = velocity(x)
            k2 = velocity(x + h / 2 * k1)
            k3 = velocity(x + h / 2 * k2)
            k4 = velocity(x + h * k3)
            return x + h / 6 * (k1 + 2 * (k2 + k3) + k4), None

        end, _ = jax.lax.scan(step, start, length=steps)
        return jnp.sum((end - target) ** 2)

    return differentiated(distance, inputs, ["start"], ["target", "ring"])


PROBLEMS = {f.__name__: f for f in (trimap, gemm, contraction, embedding, kalman, hmm, ode)}
