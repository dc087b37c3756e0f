"""The rules and TriMap's job against their peers."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import trimap as package
from scipy.linalg.blas import sgemm
from sklearn.datasets import load_digits
from support import TINY, as_a_worker, bench_json, interleaved, print_table
from trimap.trimap_ import trimap_grad

from gradmark.diagnostics.units import seconds_text
from gradmark.problems import embedding, gemm, trimap
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.trimap import scores, triplets

SIZES = ["default"] if TINY else ["default", "large"]
DIGITS, DRAWN = (100, 500) if TINY else (1797, 70_000)
Pair = tuple[str, str, Any, Any]


def inputs(problem: Any, size: str, *names: str) -> list[np.ndarray]:
    point = InputValues.make(problem, problem.sizes.get(size, {}), 0, "float32")
    return [point.inputs[name] for name in names]


def pairs() -> Iterator[Pair]:
    """Each of ours, and its peer, whose answers must agree."""
    for size in SIZES:
        Y, i, j, k, w = inputs(trimap.trimap, size, *"Yijkw")
        ours = partial(trimap.fused, Y, i, j, k, w)
        theirs = partial(trimap_grad, Y, 12, 4, np.column_stack([i, j, k]).astype(np.int32), w)
        np.testing.assert_allclose(ours()[1] * len(w) / 2, theirs()[:-1], atol=1e-2, rtol=1e-3)
        yield f"trimap, {size}", "the package's `trimap_grad`", ours, theirs

    table, index, upstream = inputs(embedding.embedding, "default", "table", "index", "upstream")
    ours = partial(embedding.element_wise_pullback, table, index, upstream, np.ones((), "float32"))
    tensors = torch.from_numpy(upstream), torch.from_numpy(index)
    theirs = partial(torch.ops.aten.embedding_dense_backward, *tensors, len(table), -1, False)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    yield "embedding, pullback", "torch's `embedding_dense_backward`", ours, theirs

    for size in SIZES:
        W, x = inputs(gemm.gemm, size, "W", "x")
        ours, theirs = partial(gemm.blas, W, x), partial(two_products, W, x)
        np.testing.assert_allclose(ours()[1], 2 * theirs(), atol=1e-4 * np.abs(theirs()).max())
        yield f"gemm, {size}", "two bare `sgemm` calls", ours, theirs


def two_products(W: np.ndarray, x: np.ndarray) -> np.ndarray:
    """On the transposes, which BLAS takes without a copy."""
    return sgemm(1.0, x.T, sgemm(1.0, x.T, W.T), trans_a=True).T


def against(name: str, peer: str, ours: Any, theirs: Any) -> list[str]:
    times = interleaved([ours, theirs])
    return [name, peer, *map(seconds_text, times), f"{times[1] / times[0]:.2f}×"]


def embeddings() -> Iterator[list[str]]:
    points, labels = (each[:DIGITS] for each in load_digits(return_X_y=True))
    made = np.asarray(package.TRIMAP(verbose=False).fit_transform(points.copy()))
    figures = scores.global_score(made, points), scores.neighbour_accuracy(made, labels)
    yield ["the `trimap` package", *(f"{each:.3f}" for each in figures)]
    backends = "numpy" if TINY else "numba-rule,jax-reverse"
    job = f"check --problem trimap --param n={DIGITS} --op workload --backend {backends}"
    for cell in bench_json(*job.split())["cells"]:
        figures = cell["outputs"]["global_score"], cell["outputs"]["accuracy"]
        yield [cell["backend"], *(f"{each:.3f}" for each in figures)]


def main() -> None:
    print_table(["rule", "peer", "ours", "theirs", "speed-up"], (against(*p) for p in pairs()))
    print_table(["all the digits, by", "global score", "neighbour accuracy"], embeddings())
    rng, started = np.random.default_rng(0), time.monotonic()
    triplets.draw(rng, triplets.normalise(rng.normal(size=(DRAWN, 100))), 12, 4, 3)
    print(f"The triplets of {DRAWN:,} points of 100 columns: {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    as_a_worker()
    main()
