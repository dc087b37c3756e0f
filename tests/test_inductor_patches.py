"""The two faults of Inductor that gradmark patches, each met by a real compilation."""

GATHERS = """
import gradmark

def inputs(rng):
    return {"x": rng.normal(size=(5, 2)), "i": rng.integers(5, size=9), "j": rng.integers(5, size=9)}

@gradmark.problem(inputs, wrt="x")
def pairs(xp, x, i, j):
    return xp.sum(xp.sin(x[i]) * x[j])
"""
