"""Three losses that have no hand-written rule: narrow rows, wide rows, and all pairs."""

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
