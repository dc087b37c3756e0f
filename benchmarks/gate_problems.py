"""The problems that calibrate the gate. GROWTH=1.1 plants a regression of about a tenth.

A planted regression is real work: so many more rows of the same computation. The parameters stay
as they are, so the cell keeps its identity.
"""

import os

from numpy.random import Generator

import gradmark
from gradmark.problems import contraction, embedding, trimap

GROWTH = float(os.environ.get("GROWTH", "1"))


def trimap_inputs(rng: Generator) -> dict:
    # Random triplets, since scikit-learn's import would double the time of each gate.
    count = round(15_300 * GROWTH)
    i, j, k = rng.integers(300, size=(3, count))
    return {"Y": rng.normal(size=(300, 2)), "i": i, "j": j, "k": k, "w": rng.random(count)}


def contraction_inputs(rng: Generator) -> dict:
    return contraction.inputs(rng, l=round(1400 * GROWTH))


def embedding_inputs(rng: Generator) -> dict:
    return embedding.inputs(rng, batch=round(1000 * GROWTH))


PROBLEMS = [
    gradmark.problem(inputs, wrt=model.wrt, name=model.name)(model.definition.function)
    for inputs, model in [
        (trimap_inputs, trimap.trimap),
        (contraction_inputs, contraction.contraction),
        (embedding_inputs, embedding.embedding),
    ]
]
grown_trimap, grown_contraction, grown_embedding = PROBLEMS
