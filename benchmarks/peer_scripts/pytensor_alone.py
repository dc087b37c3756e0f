"""Seven of the built-in problems in PyTensor's own style. It does not import gradmark.

Each is compiled as nutpie compiles a PyMC model: with static shapes, with the graph stabilised
before `grad`, and called through Numba's own function.
"""

import math

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph


def compiled(loss, inputs, wrt, data):
    """`loss` takes the inputs that `wrt` names, and then those that `data` names."""
    names = [*wrt, *data]
    arrays = [np.ascontiguousarray(inputs[name]) for name in names]
    symbols = [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]
    with pytensor.config.change_flags(floatX=arrays[0].dtype.name):
        value = rewrite_graph(loss(*symbols), include=("canonicalize", "stabilize"))
        gradients = pytensor.grad(value, symbols[: len(wrt)])
        function = pytensor.function(symbols, [value, *gradients], mode="NUMBA").vm.jit_fn

    def call():
        value, *gradients = function(*arrays)
        return value, gradients

    return call


def trimap(inputs, backend):
    def loss(Y, i, j, k, w):
        a = 1 + pt.sum((Y[i] - Y[j]) ** 2, axis=1)
        b = 1 + pt.sum((Y[i] - Y[k]) ** 2, axis=1)
        return pt.mean(w * a / (a + b))

    return compiled(loss, inputs, ["Y"], ["i", "j", "k", "w"])


def gemm(inputs, backend):
    return compiled(lambda W, x: pt.sum((W @ x) ** 2), inputs, ["W"], ["x"])


def contraction(inputs, backend):
    def loss(W, v):
        return pt.sum(pt.einsum(f"{inputs['layout']},jl->ik", W, v) ** 2)

    return compiled(loss, inputs, ["W"], ["v"])


def embedding(inputs, backend):
    def loss(table, index, upstream):
        return pt.sum(table[index] * upstream)

    return compiled(loss, inputs, ["table"], ["index", "upstream"])


def kalman(inputs, backend):
    observed, states = inputs["readout"].shape

    def step(y, mean, covariance, transition, readout, process, noise):
        error, cross = y - readout @ mean, readout @ covariance
        spread = cross @ readout.T + noise
        precision = pt.linalg.inv(spread)
        weights, gain = precision @ error, precision @ cross
        mean, covariance = mean + weights @ cross, covariance - cross.T @ gain
        covariance = transition @ covariance @ transition.T + process
        half_log_det = pt.sum(pt.log(pt.diagonal(pt.linalg.cholesky(spread))))
        surprise = error @ weights / 2 + half_log_det
        return transition @ mean, (covariance + covariance.T) / 2, surprise

    def loss(transition, log_process, log_noise, readout, ys):
        process, noise = pt.diag(pt.exp(log_process)), pt.diag(pt.exp(log_noise))
        _, _, surprises = pytensor.scan(
            step,
            sequences=[ys],
            outputs_info=[pt.zeros(states), pt.eye(states), None],
            non_sequences=[transition, readout, process, noise],
            strict=True,
            return_updates=False,
        )
        return -pt.sum(surprises) - len(inputs["ys"]) * observed * math.log(2 * math.pi) / 2

    return compiled(loss, inputs, ["transition", "log_process", "log_noise"], ["readout", "ys"])


def hmm(inputs, backend):
    def step(emission, prior, moves):
        joint = prior + emission
        evidence = pt.logsumexp(joint)
        return pt.logsumexp((joint - evidence)[:, None] + moves, axis=0), evidence

    def loss(initial, transition, means, log_scales, ys):
        z = (ys[:, None] - means) * pt.exp(-log_scales)
        _, evidences = pytensor.scan(
            step,
            sequences=[-0.5 * z**2 - log_scales - 0.5 * math.log(2 * math.pi)],
            outputs_info=[pt.special.log_softmax(initial, axis=0), None],
            non_sequences=[pt.special.log_softmax(transition, axis=1)],
            strict=True,
            return_updates=False,
        )
        return pt.sum(evidences)

    return compiled(loss, inputs, ["initial", "transition", "means", "log_scales"], ["ys"])


def ode(inputs, backend):
    h = 1 / inputs["steps"]

    def step(x, ring):
        def velocity(x):
            s = x[ring]
            return (s[3:-1] - s[:-4]) * s[1:-3] - x + 8.0

        k1 = velocity(x)
        k2 = velocity(x + h / 2 * k1)
        k3 = velocity(x + h / 2 * k2)
        k4 = velocity(x + h * k3)
        return x + h / 6 * (k1 + 2 * (k2 + k3) + k4)

    def loss(start, target, ring):
        path = pytensor.scan(
            step,
            outputs_info=[start],
            non_sequences=[ring],
            n_steps=inputs["steps"],
            strict=True,
            return_updates=False,
        )
        return pt.sum((path[-1] - target) ** 2)

    return compiled(loss, inputs, ["start"], ["target", "ring"])


PROBLEMS = {
    make.__name__: make for make in (trimap, gemm, contraction, embedding, kalman, hmm, ode)
}
