"""Correct losses in autograd, for the mutation test."""

from functools import partial

import autograd.numpy as np
from autograd.builtins import list as traced_list
from autograd.extend import defvjp, primitive
from autograd.scipy.special import gammaln, logsumexp
from faults import mutable


@primitive
def same(arrays, spoil):
    return arrays


defvjp(same, lambda _, arrays, spoil: lambda gradients: spoil([*map(np.asarray, gradients)]))
loss = partial(mutable, "autograd", lambda arrays, spoil: same(traced_list(arrays), spoil))


@loss(w=(8,), b=(1,))
def logistic_regression(p, d):
    margins = np.sign(d["y"]) * (d["x"] @ p["w"] + p["b"])
    return np.mean(np.logaddexp(0, -margins)), 1e-2 * np.sum(p["w"] ** 2)


@loss(w=(8,), b=(1,))
def support_vectors(p, d):
    margins = np.sign(d["y"]) * (d["x"] @ p["w"] + p["b"])
    return np.mean(np.maximum(0, 1 - margins)), 1e-2 * np.sum(np.abs(p["w"]))


@loss(logits=(3,), means=(3, 8), log_scales=(3, 8))
def gaussian_mixture(p, d):
    z = (d["x"][:, None] - p["means"]) * np.exp(-p["log_scales"])
    joint = p["logits"] - np.sum(z**2 / 2 + p["log_scales"], -1)
    return -np.sum(logsumexp(joint, axis=1)), 32 * logsumexp(p["logits"])


@loss(w=(8,), log_dispersion=(1,))
def negative_binomial(p, d):
    mean, r, k = (
        np.exp(d["x"] @ p["w"]),
        np.exp(p["log_dispersion"][0]),
        d["labels"] * np.float32(1),
    )
    fit = r * np.log(r / (r + mean)) + k * np.log(mean / (r + mean))
    return -np.sum(fit), np.sum(gammaln(r) - gammaln(k + r))


@loss(users=(12, 4), items=(5, 4))
def factorisation(p, d):
    predicted = np.sum(p["users"][d["tokens"].ravel()] * p["items"][d["labels"]], 1)
    return np.mean((predicted - d["y"]) ** 2), 1e-2 * np.sum(p["items"] ** 2)


@loss(moves=(3, 3), emissions=(3, 5))
def hidden_markov(p, d):
    moves, emissions = (each - logsumexp(each, axis=1, keepdims=True) for each in p.values())
    state = emissions[:, d["labels"][0]]
    for label in d["labels"][1:]:
        state = logsumexp(state[:, None] + moves, axis=0) + emissions[:, label]
    return -logsumexp(state), -0.1 * np.sum(moves)


@loss(head=(20,), tail=(20,))
def rosenbrock(p, d):
    x = np.concatenate([p["head"], p["tail"]])
    return 100 * np.sum((x[1:] - x[:-1] ** 2) ** 2), np.sum((1 - x) ** 2)


@loss(offsets=(8, 3), log_size=(1,))
def lennard_jones(p, d):
    atoms = 2 * np.indices((2, 2, 2)).reshape(3, 8).T + p["offsets"]
    i, j = np.triu_indices(8, 1)
    sixth = (np.exp(p["log_size"]) / np.sum((atoms[i] - atoms[j]) ** 2, 1)) ** 3
    return np.sum(sixth**2), -np.sum(sixth)


@loss(rates=(4,), start=(2,))
def predators_and_prey(p, d):
    (a, b, c, e), (prey, predators), misfit = np.exp(p["rates"]), np.exp(p["start"]), 0
    for seen in d["y"]:
        prey = prey + 0.05 * prey * (a - b * predators)
        predators = predators + 0.05 * predators * (e * prey - c)
        misfit = misfit + (prey - 1 - seen) ** 2
    return misfit, np.sum(p["rates"] ** 2)


@loss(root=(8, 8), mean=(8,))
def gaussian_likelihood(p, d):
    covariance, centred = p["root"] @ p["root"].T + np.eye(8), d["x"] - p["mean"]
    fit = np.sum(centred.T * np.linalg.solve(covariance, centred.T))
    return fit / 32, np.linalg.slogdet(covariance)[1]


@loss(image=(32, 8), gain=(1,))
def total_variation(p, d):
    steps = np.diff(p["image"], axis=0)[:, 1:] ** 2 + np.diff(p["image"], axis=1)[1:] ** 2
    return np.sum((np.exp(p["gain"]) * p["image"] - d["x"]) ** 2), np.sum(np.sqrt(steps + 1e-6))


@loss(large=(8, 8), small=(8,))
def unequal_scales(p, d):
    large = 1e3 * np.sum(np.tanh(d["x"] @ p["large"]) ** 2)
    return large, np.sum(np.sin(d["x"] @ p["small"]))
