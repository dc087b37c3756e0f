"""Seeded random losses of the kinds that `numba-fused` takes, written with `xp`."""

import random

import numpy as np

UNARY = [
    "xp.tanh({})",
    "xp.sin({})",
    "xp.expit({})",
    "xp.erf({})",
    "xp.exp(-{0} * {0})",
    "xp.log1p({} ** 2)",
    "xp.sqrt({} ** 2 + 0.5)",
    "({} ** 2 + 1) ** -1.5",
    "xp.logaddexp(0, {})",
    "xp.abs({})",
    "xp.maximum({}, 0.1)",
    "xp.where({0} > 0.2, {0} * 3, xp.cos({0}))",
    "{0} * xp.stop_gradient({0})",
]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / (1 + {} ** 2)", "xp.minimum({}, {} + 0.05)"]
REDUCTIONS = ["xp.sum", "xp.mean", "xp.max", "xp.min", "xp.logsumexp", "xp.linalg.norm"]
# By the axes of the result: n rows, m rows of a table, and the short axes d and k.
SOURCES = {
    "nd": ["x", "p[i]", "xp.take(q, j, axis=0)", "p[j]", "xp.flip(x, 1)", "x[::-1]"],
    "nk": ["x @ W", "xp.take(p @ W, i, axis=0)"],
    "md": ["p", "q"],
    "n": [
        "w",
        "b[i]",
        "x[:, 0]",
        "p[i, -1]",
        "x[xp.arange(len(x)), c]",
        "b[xp.sum(xp.where(x > 0, i[:, None], 1), axis=1) % 7]",
        "b[xp.argmax(x, axis=1) % 7]",
    ],
    "m": ["b", "q[:, 1]"],
    "d": ["v", "W[:, 0]"],
    "k": ["W[1]"],
    "nm": ["w[:, None] * b", "xp.sum((x[:, None] - p) ** 2, axis=-1)"],
}
OTHERS = {
    "nd": [
        ("xp.softmax({}, axis=1)", "nd"),
        ("{} * {}[:, None]", "nd", "n"),
        ("{} - {}", "nd", "d"),
        ("{}[i]", "md"),
        ("xp.roll({}, 1, 1)", "nd"),
    ],
    "nk": [
        ("xp.einsum('nd,dk->nk', {}, W)", "nd"),
        ("xp.log_softmax({}, axis=-1)", "nk"),
        ("{} + {}", "nk", "k"),
    ],
    "md": [("{} * {}", "md", "d")],
    "n": [
        ("R({}, axis=1)", "nd"),
        ("R({}, axis=-1)", "nk"),
        ("R({}, axis=1)", "nm"),
        ("{} @ {}", "nd", "d"),
        ("{}[j]", "m"),
        ("xp.take_along_axis({}, c[:, None], 1)[:, 0]", "nd"),
        ("xp.sum(xp.concatenate([{}, {}], 1)[:, 1:], 1)", "nd", "nk"),
    ],
    "m": [("R({}, axis=1)", "md"), ("xp.sum({}, axis=0) / 50", "nm")],
    "d": [("xp.sum({}, axis=0) / 50", "nd"), ("R({}, axis=0)", "md")],
    "k": [("{} @ W", "d")],
    "nm": [("{}[:, None] + {}", "n", "m"), ("{} @ {}.T", "nd", "md")],
}
TERMS = [
    "xp.sum({})",
    "xp.log(1 + xp.sum({} ** 2))",
    "xp.sum({}) / (len(x) + 1)",
    "xp.sum(xp.tanh({})) / (1 + xp.sum(b**2))",
]
VARIABLES = ["p", "q", "b", "v", "W", "x"]


def expression(rng, axes, depth):
    kind = rng.random() if depth else 0
    if kind < 0.1:
        return f"({rng.choice(SOURCES[axes])})"
    if kind < 0.3:
        template, *operands = rng.choice(UNARY), axes
    elif kind < 0.5:
        template, *operands = rng.choice(BINARY), axes, axes
    else:
        template, *operands = rng.choice(OTHERS[axes])
    template = template.replace("R(", f"{rng.choice(REDUCTIONS)}(")
    return f"({template.format(*(expression(rng, each, depth - 1) for each in operands))})"


def random_loss(seed):
    """The text of a function of `xp` and the inputs, and the function."""
    rng = random.Random(seed)
    terms = (
        rng.choice(TERMS).format(expression(rng, rng.choice([*SOURCES, "n", "n"]), 3))
        for _ in range(rng.choice([1, 2]))
    )
    text = f"lambda xp, p, q, b, v, W, x, w, i, j, c: {' + '.join(terms)}"
    return text, eval(text)


def random_inputs(seed, n, d=3, k=2, m=7):
    """The variables come first. The indices repeat, and some are negative."""
    rng = np.random.default_rng(seed)
    shapes = [(m, d), (m, d), (m,), (d,), (d, k), (n, d), (n,)]
    indices = np.sort(rng.integers(m, size=n)), rng.integers(-m, m, n), rng.integers(-d, d, n)
    return [*(0.7 * rng.normal(size=shape) for shape in shapes), *indices]
