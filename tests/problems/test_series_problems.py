"""The built-in likelihoods with a scan, against densities that are computed without one."""

import itertools

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

from gradmark.backends.numpy import xp as numpy_xp
from gradmark.problems.hmm import hmm
from gradmark.problems.kalman import kalman

XP = numpy_xp.make("float64")


@pytest.mark.parametrize(("steps", "states", "observed"), [(7, 4, 2), (1, 1, 1), (5, 2, 3)])
def test_kalman_is_the_joint_gaussian_density(steps, states, observed):
    given = kalman.inputs(np.random.default_rng(0), steps, states, observed)
    F, H = given["transition"], given["readout"]
    Q, R = np.diag(np.exp(given["log_process"])), np.diag(np.exp(given["log_noise"]))
    # Each observation is a sum over the first state and the disturbances since then.
    effects = np.block(
        [
            [H @ np.linalg.matrix_power(F, t - s) if s <= t else 0 * H for s in range(steps)]
            for t in range(steps)
        ]
    )
    disturbances = block_diag(np.eye(states), *[Q] * (steps - 1))
    covariance = effects @ disturbances @ effects.T + np.kron(np.eye(steps), R)
    density = multivariate_normal(cov=covariance).logpdf(given["ys"].ravel())
    assert kalman(XP, **given) == pytest.approx(density, rel=1e-12)


@pytest.mark.parametrize(("steps", "states"), [(5, 3), (1, 2), (3, 1)])
def test_hmm_is_the_sum_over_every_path(steps, states):
    given = hmm.inputs(np.random.default_rng(0), steps, states)
    first, moves = softmax(given["initial"]), softmax(given["transition"], axis=1)
    total = 0.0
    for path in map(list, itertools.product(range(states), repeat=steps)):
        emitted = norm.pdf(given["ys"], given["means"][path], np.exp(given["log_scales"][path]))
        total += first[path[0]] * moves[path[:-1], path[1:]].prod() * emitted.prod()
    assert hmm(XP, **given) == pytest.approx(np.log(total), rel=1e-12)


@pytest.mark.parametrize(
    "backends",
    [
        "numba-fused",
        pytest.param(
            "jax-reverse,jax-forward,torch-reverse,torch-compile,autograd-reverse",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_their_gradients_pass_the_check(project, backends):
    cells = project.cells(f"check --problem kalman,hmm --size tiny --backend {backends}")
    assert len(cells) == 2 * len(backends.split(","))
    for cell in cells:
        assert (cell["status"], cell["check"]) == ("ok", "full"), cell["reason"]
