"""The built-in problems against their mathematics, written out in plain loops."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import gradmark
from gradmark.backends.adapter import Settings, load_adapter
from gradmark.backends.arguments import Signature
from gradmark.backends.catalogue import BACKENDS
from gradmark.problems.contraction import contraction
from gradmark.problems.embedding import embedding
from gradmark.problems.errors import ProblemError
from gradmark.problems.gemm import gemm
from gradmark.problems.point import Point
from gradmark.problems.trimap import trimap, triplets


def trimap_by_the_book(Y, i, j, k, w):
    loss, gradient = 0.0, np.zeros_like(Y)
    for p, q, r, weight in zip(i, j, k, w, strict=True):
        a, b = 1 + np.sum((Y[p] - Y[q]) ** 2), 1 + np.sum((Y[p] - Y[r]) ** 2)
        loss += weight * a / (a + b) / len(w)
        c = 2 * weight / (len(w) * (a + b) ** 2)
        gradient[q] -= c * b * (Y[p] - Y[q])
        gradient[r] += c * a * (Y[p] - Y[r])
        gradient[p] += c * b * (Y[p] - Y[q]) - c * a * (Y[p] - Y[r])
    return loss, gradient


def gemm_by_the_book(W, x):
    return np.linalg.norm(W @ x) ** 2, 2 * W @ x @ x.T


def contraction_by_the_book(W, v, layout):
    C = np.tensordot(np.einsum(f"{layout}->ikjl", W), v)
    return np.sum(C**2), np.einsum(f"ik,jl->{layout}", 2 * C, v)


def embedding_by_the_book(table, index, upstream):
    one_hot = np.eye(len(table))[index]
    return np.sum((one_hot @ table) * upstream), np.einsum("btv,btd->vd", one_hot, upstream)


@pytest.mark.parametrize(
    ("problem", "book", "params"),
    [
        (trimap, trimap_by_the_book, {}),
        (trimap, trimap_by_the_book, {"dim": 5, "data": "swiss-roll", "random": 0}),
        (gemm, gemm_by_the_book, {}),
        *[(contraction, contraction_by_the_book, {"layout": s}) for s in ("ijkl", "ikjl", "lkji")],
        *[(embedding, embedding_by_the_book, {"indices": s}) for s in ("uniform", "zipf", "same")],
    ],
)
def test_every_variant_and_rule_gives_the_books_answer(problem, book, params):
    point = Point.make(problem, {**problem.sizes["tiny"], **params}, 0, "float64")
    loss, gradient = book(**point.inputs)
    adapter = load_adapter(Settings(BACKENDS["numpy-rule"]))
    for implementation in problem.implementations:
        signature = Signature(adapter, implementation, point)
        result = signature.direct_call(signature.put(point))()
        if implementation.op == "gradient":
            np.testing.assert_allclose(result[1], gradient, rtol=1e-9, atol=1e-14)
            result = result[0]
        assert result == pytest.approx(loss, rel=1e-12), implementation.name


def test_the_layouts_hold_the_same_tensor():
    tiny = contraction.sizes["tiny"]
    losses = [
        contraction_by_the_book(**contraction.inputs(np.random.default_rng(0), layout=s, **tiny))[0]
        for s in ("ijkl", "ikjl", "lkji")
    ]
    assert losses == pytest.approx([losses[0]] * 3)


def test_index_distributions_differ_in_their_duplicates():
    def busiest_share(indices):
        index = embedding.inputs(np.random.default_rng(0), indices=indices)["index"]
        return np.bincount(index.ravel()).max() / index.size

    harmonic = np.sum(1 / np.arange(1, 523))
    assert busiest_share("uniform") < 0.01
    assert busiest_share("zipf") == pytest.approx(1 / harmonic, rel=0.15)
    assert busiest_share("same") == 1


def test_triplets_follow_the_recipe():
    n, inliers, outliers, random = 120, 5, 3, 2
    rng = np.random.default_rng(0)
    points = triplets.normalise(rng.normal(load_digits().data[:n], 0.01))  # no tied distances
    (i, j, k), w = triplets.draw(rng, points, inliers, outliers, random)

    distance = cdist(points, points)
    scale = np.sort(distance)[:, 3:6].mean(axis=1)
    D = distance**2 / np.outer(scale, scale)
    near = n * inliers * outliers
    assert len(w) == near + n * random
    assert ((i != j) & (i != k) & (j != k)).all()
    for point, chosen in enumerate(j[:near].reshape(n, inliers, outliers)[:, :, 0]):
        candidates = np.argsort(distance[point])[1 : inliers + 50]
        assert list(chosen) == list(candidates[np.argsort(D[point, candidates])][:inliers])
        for rank, drawn in enumerate(k[:near].reshape(n, inliers, outliers)[point]):
            assert not set(drawn) & set(chosen[: rank + 1])
    raw = D[i, k] - D[i, j]
    assert (raw[near:] >= 0).all()
    raw[near:] /= 10
    np.testing.assert_allclose(w, 2 * (np.sqrt(1 + raw - raw.min()) - 1), atol=1e-9)


def test_outliers_are_uniform_over_the_points_allowed():
    drawn = triplets._draw_avoiding(np.random.default_rng(0), 6, np.array([[4, 0]]), 40_000)
    assert np.bincount(drawn[0]) / 40_000 == pytest.approx([0, 0.25, 0.25, 0.25, 0, 0.25], abs=0.01)


def test_wide_data_keeps_its_largest_hundred_directions():
    data = np.random.default_rng(0).normal(size=(150, 120))
    expected = np.linalg.svd(data - data.mean(axis=0), compute_uv=False)[:100]
    np.testing.assert_allclose(np.linalg.norm(triplets.normalise(data), axis=0), expected)


def test_beyond_the_digits_come_jittered_copies_with_a_note():
    with pytest.warns(UserWarning, match="other 203 points are jittered"):
        inputs = trimap.inputs(np.random.default_rng(0), n=2000)
    assert len(np.unique(inputs["Y"], axis=0)) == 2000


def some_inputs(rng, n=3):
    return {"x": rng.normal(size=n), "k": np.arange(n)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wrt": ()}, "wrt is empty"),
        ({"wrt": "y"}, "the inputs are x, k"),
        ({"wrt": "k"}, "no floating-point"),
        ({"wrt": "x", "sizes": {"tiny": {"m": 1}}}, "'m', which is no parameter"),
    ],
)
def test_an_ill_defined_problem_says_what_to_change(arguments, message):
    with pytest.raises(ProblemError, match=message):
        Point.make(
            gradmark.problem(some_inputs, name="f", **arguments)(lambda xp, x: 0), {}, 0, "float64"
        )


def test_two_functions_cannot_share_a_name():
    problem = gradmark.problem(some_inputs, wrt="x", name="f")(lambda xp, x: xp.sum(x))
    assert problem(np, np.ones(2)) == 2
    with pytest.raises(ProblemError, match="two functions named 'f'"):
        problem.variant(name="f")(lambda xp, x: x.sum())
