"""A function from n numbers to m: forward mode makes n passes for its Jacobian, and reverse m."""

import gradmark


def inputs(rng, n=64, m=64, width=256):
    return {
        "x": rng.normal(size=n),
        "into": rng.normal(size=(width, n)) / n**0.5,
        "middle": rng.normal(size=(width, width)) / width**0.5,
        "out": rng.normal(size=(m, width)) / width**0.5,
    }


@gradmark.problem(inputs, wrt="x", sizes={"tiny": {"n": 3, "m": 4, "width": 5}})
def network(xp, x, into, middle, out):
    return out @ xp.tanh(middle @ xp.tanh(into @ x))


@network.rule(op="jacobian")
def by_hand(xp, x, into, middle, out):
    first = xp.tanh(into @ x)
    second = xp.tanh(middle @ first)
    left, right = out * (1 - second**2), (1 - first**2)[:, None] * into
    return out @ second, (left @ middle) @ right if len(out) < len(x) else left @ (middle @ right)
