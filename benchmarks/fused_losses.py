"""Losses in `xp` that have no hand-written rule, so that JAX and PyTorch can both race them."""

from itertools import pairwise

import numpy as np

import gradmark


def graph(rng, n=2000, edges=60_000, width=3):
    starts, ends = rng.integers(n, size=(2, edges))
    starts.sort()
    return {
        "x": rng.normal(size=(n, width)),
        "starts": starts,
        "ends": ends,
        "rest": rng.random(edges),
    }


@gradmark.problem(graph, wrt="x", sizes={"tiny": {"edges": 40}})
def springs(xp, x, starts, ends, rest):
    spans = x[starts] - x[ends]
    return xp.sum((xp.sqrt(xp.sum(spans * spans, axis=1) + 1e-3) - rest) ** 2)


def ratings(rng, users=2000, items=500, count=60_000, width=32):
    return {
        "tastes": rng.normal(size=(users, width)) / 6,
        "traits": rng.normal(size=(items, width)) / 6,
        "bias": rng.normal(size=items),
        "user": rng.integers(users, size=count),
        "item": rng.integers(items, size=count),
        "stars": rng.normal(size=count),
    }


@gradmark.problem(ratings, wrt=("tastes", "traits", "bias"))
def factorisation(xp, tastes, traits, bias, user, item, stars):
    match = xp.sum(xp.take(tastes, user, axis=0) * xp.take(traits, item, axis=0), axis=1)
    return xp.mean((match + bias[item] - stars) ** 2) + 0.01 * xp.sum(traits * traits)


def cloud(rng, n=1500):
    return {"points": rng.normal(size=(n, 2)), "mass": rng.random(n)}


@gradmark.problem(cloud, wrt="points")
def all_pairs(xp, points, mass):
    spans = points[:, None] - points[None]
    return xp.log(xp.sum(mass[:, None] * mass[None] / (1 + xp.sum(spans * spans, axis=-1))))


def neighbours(rng, n=2000, pairs=100_000):
    return {
        "x": rng.normal(size=(n, 3)),
        "first": np.sort(rng.integers(n, size=pairs)),
        "second": rng.integers(n, size=pairs),
        "is_real": rng.random(pairs) < 0.8,
    }


@gradmark.problem(neighbours, wrt="x")
def masked_pairs(xp, x, first, second, is_real):
    spans = xp.take(x, first, axis=0) - xp.take(x, second, axis=0)
    return xp.sum(xp.where(is_real, 1 / (1 + xp.sum(spans * spans, axis=1)), 0))


def classes(rng, rows=256, features=256, width=256, count=10):
    sizes = [features, width, width, count]
    return {
        "weights": [rng.normal(size=shape) / shape[0] ** 0.5 for shape in pairwise(sizes)],
        "x": rng.normal(size=(rows, features)),
        "labels": rng.integers(count, size=(rows, 1)),
    }


@gradmark.problem(classes, wrt="weights")
def network(xp, weights, x, labels):
    for matrix in weights[:-1]:
        x = xp.tanh(x @ matrix)
    return -xp.mean(xp.take_along_axis(xp.log_softmax(x @ weights[-1], axis=1), labels, 1))


def scores(rng, rows=512, count=4000):
    return {"logits": rng.normal(size=(rows, count)), "labels": rng.integers(count, size=(rows, 1))}


@gradmark.problem(scores, wrt="logits")
def softmax(xp, logits, labels):
    return -xp.mean(xp.take_along_axis(xp.log_softmax(logits, axis=1), labels, 1))


def numbers(rng, n=100_000):
    return {"x": rng.normal(size=n)}


@gradmark.problem(numbers, wrt="x")
def special_functions(xp, x):
    return xp.mean(xp.sin(x) * xp.erf(x) + xp.gammaln(1 + x * x))
