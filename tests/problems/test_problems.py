"""The built-in problems against their mathematics, written out in plain loops."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import norm
from sklearn.datasets import load_digits
from support import in_a_fresh_process

import gradmark
from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.settings import Settings
from gradmark.problems.contraction import contraction
from gradmark.problems.embedding import embedding
from gradmark.problems.errors import ProblemError
from gradmark.problems.gemm import gemm
from gradmark.problems.gmm import gmm
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.inputs.vectors import flatten
from gradmark.problems.mixture import mixture
from gradmark.problems.nested import nested
from gradmark.problems.ode import ode
from gradmark.problems.operators import OPERATORS
from gradmark.problems.trimap import trimap, triplets


def trimap_by_the_book(Y, i, j, k, w, **_):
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
    point = InputValues.make(problem, {**problem.sizes["tiny"], **params}, 0, "float64")
    loss, gradient = book(**point.inputs)
    point = point.seeded(OPERATORS["pullback"], (), 0)
    adapter = load_adapter(Settings(BACKENDS["numpy-rule"]))
    for implementation in (each for each in problem.implementations if each.device == "cpu"):
        outcome = outcome_of(adapter, implementation, point, implementation.op or "value")
        if implementation.op == "pullback":
            np.testing.assert_allclose(outcome.derivative[0], point.seeds[0] * gradient, atol=1e-13)
            continue
        if implementation.op == "gradient":
            np.testing.assert_allclose(outcome.derivative[0], gradient, rtol=1e-9, atol=1e-14)
        assert outcome.value == pytest.approx(loss, rel=1e-12), implementation.name


def outcome_of(adapter, implementation, point, op):
    operation = make_operation(adapter, implementation, point, op)
    operation.complete()
    return operation.read(operation.bind(operation.signature.put(point))())


def adbench_case(backend):
    point = InputValues.make(gmm, {"d": 2, "k": 3, "n": 1}, 0, "float64")
    published = {
        "alpha": [-0.649014, 1.181166, -0.758453],
        "mu": [[0.092339, 0.186260], [0.345561, 0.396767], [0.538817, 0.419195]],
        "q": [[0.586443, -0.851887], [-1.509405, 0.875874], [0.166813, -1.965419]],
        "lower": [[0.800321], [-0.242790], [-1.270071]],
        "x": [[1.175171, 2.029160]],
    }
    for name, values in published.items():
        point.inputs[name][...] = values
    adapter = load_adapter(Settings(BACKENDS[backend]))
    written = {"numpy-rule": "by_hand", "numba-rule": "blocked"}.get(backend, "gmm")
    outcome = outcome_of(adapter, gmm.implementation(written), point, "gradient")
    return [outcome.value, *outcome.derivative[0]]


@pytest.mark.parametrize(
    "backend",
    [
        pytest.param(name, marks=pytest.mark.slow if name in ("torch-compile", "jax-eager") else ())
        for name, it in BACKENDS.items()
        if name not in ("jax-rule", "torch-rule", "numba-fused") and not it.family.packages
    ],
)
def test_gmm_gives_the_case_that_adbench_publishes(backend):
    published = [8.07380408004976, 0.108662855508652, -0.741270039523898, 0.632607184015246]
    on_numpy = BACKENDS[backend].family.name not in ("jax", "torch")
    got = adbench_case(backend) if on_numpy else in_a_fresh_process(adbench_case, backend)
    np.testing.assert_allclose(got, published, rtol=0, atol=1e-12)


def test_gmm_fills_its_factors_column_by_column():
    slots = gmm.inputs(np.random.default_rng(0), d=3)["slots"]
    assert slots.reshape(3, 3).tolist() == [[1, 0, 0], [4, 2, 0], [5, 6, 3]]


def test_ode_is_lorenz_96():
    given = ode.inputs(np.random.default_rng(0), n=6)

    def velocity(_, x):
        return [(x[(i + 1) % 6] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(6)]

    end = solve_ivp(velocity, (0, 1), given["start"], rtol=1e-11, atol=1e-11).y[:, -1]
    xp = load_adapter(Settings(BACKENDS["numpy-rule"])).xp
    assert ode(xp, **given) == pytest.approx(np.sum((end - given["target"]) ** 2), rel=1e-4)


def test_nested_sums_the_networks_slopes():
    given = nested.inputs(np.random.default_rng(0), hidden=3, points=4)
    W1, b1, W2, _ = given["layers"].values()
    slopes = [W1 @ np.diag(np.cosh(x @ W1 + b1) ** -2) @ W2 for x in given["x"]]
    xp = load_adapter(Settings(BACKENDS["autograd-reverse"])).xp
    assert nested(xp, **given) == pytest.approx(np.sum(slopes), rel=1e-12)


@pytest.mark.parametrize(
    ("problem", "params"),
    [
        (nested, {"points": 2500}),
        (gmm, {"d": 5, "k": 4, "n": 300, "m": 2, "gamma": 0.7}),
        (gmm, {"d": 1, "k": 1, "n": 3}),
        (mixture, {"points": 300, "padding": "max"}),
        (ode, {"n": 4, "steps": 11}),
        (ode, {"n": 21, "steps": 20}),
    ],
)
def test_every_variant_and_rule_agrees_with_autograd_on_the_definition(problem, params):
    point = InputValues.make(problem, params, 0, "float64")
    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    expected = outcome_of(adapter, problem.definition, point, "gradient")
    for each in problem.implementations[1:]:
        outcome = outcome_of(adapter, each, point, each.op or "gradient")
        assert outcome.value == pytest.approx(expected.value, rel=1e-11), each.name
        if outcome.derivative:
            got, want = flatten(outcome.derivative), flatten(expected.derivative)
            np.testing.assert_allclose(got, want, atol=1e-11 * np.abs(want).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kernels_exponential_is_good_to_two_ulps(dtype):
    from gradmark.problems.kernels.jit import kernel
    from gradmark.problems.kernels.mathematics import exp_of_negative

    each = kernel(lambda x: np.array([exp_of_negative(number) for number in x]))
    x = -np.geomspace(1e-9, 86 if dtype == np.float32 else 707, 20_000).astype(dtype)
    np.testing.assert_allclose(
        each(x), np.exp(x.astype(np.longdouble)), rtol=2 * np.finfo(dtype).eps
    )
    edges = each(np.array([0, -1e4, -np.inf, np.nan], dtype))
    np.testing.assert_array_equal(edges, [1, 0, 0, np.nan])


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
        ({"wrt": ()}, "wrt must name the input"),
        ({"wrt": "y"}, "the inputs are x, k"),
        ({"wrt": "k"}, "no floating-point"),
        ({"wrt": "x", "sizes": {"tiny": {"m": 1}}}, "'m', which is no parameter"),
    ],
)
def test_an_ill_defined_problem_says_what_to_change(arguments, message):
    with pytest.raises(ProblemError, match=message):
        InputValues.make(
            gradmark.problem(some_inputs, name="f", **arguments)(lambda xp, x: 0), {}, 0, "float64"
        )


def test_two_functions_cannot_share_a_name():
    problem = gradmark.problem(some_inputs, wrt="x", name="f")(lambda xp, x: xp.sum(x))
    assert problem(np, np.ones(2)) == 2
    with pytest.raises(ProblemError, match="two functions named 'f'"):
        problem.variant(name="f")(lambda xp, x: x.sum())


def test_padding_changes_no_value_and_masked_components_have_no_gradient():
    adapter = load_adapter(Settings(BACKENDS["autograd-reverse"]))
    given = mixture.inputs(np.random.default_rng(0), components=9, points=300)
    densities = norm.pdf(given["x"][:, None], given["means"], np.exp(given["log_scales"]))
    expected = np.log(densities @ softmax(given["logits"])).sum()
    for padding, size in [("none", 6), ("bucket", 8), ("max", 9)]:
        point = InputValues.make(
            mixture, {"components": 9, "points": 300, "padding": padding}, 0, "float64"
        )
        for each in mixture.implementations:
            outcome = outcome_of(adapter, each, point, each.op or "gradient")
            assert outcome.value == pytest.approx(expected, rel=1e-12)
            for gradient in outcome.derivative or []:
                assert gradient.shape == (size,)
                assert gradient[:6].all() and (gradient[6:] == 0).all()
