"""An accelerated NumPyro kernel draws what the plain one does, and from the right posterior."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import HMC, MCMC, NUTS, SA, DiscreteHMCGibbs, HMCGibbs, init_to_median

import gradmark

KEY = jax.random.key(1)
Y, COUNTS = np.array([0.5, 2.0, 1.0, 3.5]), np.array([2, 0, 5])
SHORT = {"num_steps": 3, "trajectory_length": None, "step_size": 0.2}


@pytest.fixture(scope="module", autouse=True)
def x64():
    was = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", was)


def conjugate(y, counts=COUNTS):
    mean = numpyro.sample("mean", dist.Normal())
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.deterministic("twice", 2 * mean)
    numpyro.sample("y", dist.Normal(mean), obs=y)
    numpyro.sample("counts", dist.Poisson(rate), obs=counts)


def run(kernel, *args, chains=1, warmup=6, draws=4, options=None, **kwargs):
    options = {"chain_method": "sequential", "progress_bar": False} | (options or {})
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=chains, **options)
    mcmc.run(KEY, *args, extra_fields=("potential_energy", "z_grad", "num_steps"), **kwargs)
    return mcmc


def assert_close(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        if jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key):
            assert (one == other).all()
        else:
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-9)


def assert_same_runs(ours, theirs):
    assert_close(
        *((it.get_samples(), it.get_extra_fields(), it.last_state) for it in (ours, theirs))
    )


def calls_a_kernel(kernel, state, *args, **kwargs):
    return "gradmark_" in jax.jit(lambda it: kernel.sample(it, args, kwargs)).lower(state).as_text()


def test_nuts_draws_from_the_posterior_that_mathematics_gives():
    plain = NUTS(conjugate, target_accept_prob=0.9)
    before = dict(vars(plain))
    kernel = gradmark.accelerate(plain, Y, kwargs={"counts": COUNTS})
    assert isinstance(kernel, NUTS) and kernel.report.accelerated, kernel.report
    mcmc = run(kernel, Y, counts=COUNTS, warmup=300, draws=3000)
    assert vars(plain) == before and calls_a_kernel(kernel, mcmc.last_state, Y)
    draws = jax.device_get(mcmc.get_samples())
    # The posteriors are Normal(7/5, 1/√5) and Gamma(9, 4).
    for name, mean, deviation in [("mean", 7 / 5, 5**-0.5), ("rate", 9 / 4, 3 / 4)]:
        error = deviation / np.sqrt(effective_sample_size(draws[name][None]))
        assert draws[name].mean() == pytest.approx(mean, abs=4 * error)
        assert draws[name].std() == pytest.approx(deviation, rel=0.1)
    assert np.array_equal(draws["twice"], 2 * draws["mean"])


def by_name(inverse_mass_matrix, momenta):
    return (momenta["mean"] ** 2 + momenta["rate"] ** 2) / 2


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "options",
    [
        {"dense_mass": True, "find_heuristic_step_size": True},
        slow({"dense_mass": [("rate", "mean")], "init_strategy": init_to_median}),
        slow({"inverse_mass_matrix": {("rate",): np.array([0.5])}}),
        slow({"kinetic_fn": by_name, "adapt_mass_matrix": False}),
        slow({"forward_mode_differentiation": True}),
    ],
    ids=lambda options: next(iter(options)),
)
def test_it_keeps_the_options_the_first_point_and_the_random_numbers(options):
    plain = HMC(conjugate, **SHORT, **copy.deepcopy(options))
    kernel = gradmark.accelerate(plain, Y)
    mcmc = run(kernel, Y, warmup=20)  # the fewest that adapt the mass matrix
    assert calls_a_kernel(kernel, mcmc.last_state, Y)
    assert_same_runs(mcmc, run(plain, Y, warmup=20))


@pytest.mark.parametrize(
    "method", ["vectorized", slow("sequential"), slow(jax.vmap)], ids=["vectorized", "each", "vmap"]
)
def test_several_chains(method):
    kernel = gradmark.accelerate(HMC(conjugate, **SHORT), Y)
    assert kernel.report.accelerated
    runs = [
        run(it, Y, chains=2, options={"chain_method": method})
        for it in (kernel, HMC(conjugate, **SHORT))
    ]
    assert_same_runs(*runs)


@pytest.mark.slow
def test_parallel_chains():
    script = """
from test_accelerated_numpyro import *
from gradmark.acceleration import racing
racing.race = lambda own, new: (1.0, 0.1)
numpyro.enable_x64()
kernel, options = gradmark.accelerate(NUTS(conjugate), Y), {"chain_method": "parallel"}
ours, theirs = (run(it, Y, chains=2, options=options) for it in (kernel, NUTS(conjugate)))
assert_same_runs(ours, theirs)
step = jax.pmap(lambda state: kernel.sample(state, (Y,), {}))
assert ours.chain_method == "parallel" and "gradmark_" in step.lower(ours.last_state).as_text()
"""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    settings = {"PYTHONPATH": path, "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def grouped(y):
    means = numpyro.sample("means", dist.Normal().expand([len(y)]))
    numpyro.sample("y", dist.Normal(means), obs=y)


@pytest.mark.parametrize("traces_data", [False, slow(True)])
def test_a_run_has_its_own_data(traces_data):
    kernel = gradmark.accelerate(HMC(grouped, **SHORT), Y)
    for y in (Y + 1, Y[:3]):
        mcmc = run(kernel, y, options={"jit_model_args": traces_data})
        means, slopes = mcmc.get_samples()["means"], mcmc.get_extra_fields()["z_grad"]["means"]
        np.testing.assert_allclose(slopes, 2 * means - y)
        assert len(np.unique(means[:, 0])) > 1
    step = jax.jit(lambda state, given: kernel.sample(state, (given if traces_data else y,), {}))
    assert "gradmark_" in step.lower(mcmc.last_state, y).as_text()


@pytest.mark.slow
def test_a_pickled_sampler_goes_on_after_its_warm_up():
    runs = []
    for kernel in (gradmark.accelerate(HMC(grouped, **SHORT), Y), HMC(grouped, **SHORT)):
        mcmc = MCMC(kernel, num_warmup=4, num_samples=4, progress_bar=False)
        mcmc.warmup(KEY, Y, init_params={"means": Y})
        runs.append(mcmc := pickle.loads(pickle.dumps(mcmc)))
        mcmc.run(mcmc.post_warmup_state.rng_key, Y)
    assert_same_runs(*runs)
    assert runs[0].sampler.report.accelerated
    assert calls_a_kernel(runs[0].sampler, runs[0].last_state, Y)


def bowl(z):
    return jnp.sum((z[0] - 1) ** 2) + z[1] ** 4


def test_a_kernel_with_a_potential_takes_a_point():
    start = (np.zeros((2, 2)), 0.5)
    assert "init_params" in gradmark.accelerate(HMC(potential_fn=bowl)).report.reason
    kernel = gradmark.accelerate(HMC(potential_fn=bowl, **SHORT), start)
    mcmc = run(kernel, init_params=start)
    assert calls_a_kernel(kernel, mcmc.last_state)
    assert_same_runs(mcmc, run(HMC(potential_fn=bowl, **SHORT), init_params=start))
    with pytest.raises(ValueError, match="init_params"):
        run(kernel)


def narrow():
    x = numpyro.sample("x", dist.Normal())
    numpyro.factor("edge", jnp.log(x - 1.9))


def narrow_gradient():
    x = numpyro.sample("x", dist.Normal())
    numpyro.factor("edge", jnp.where(x > 1.9, jnp.sqrt(x - 1.9), 0.0))


@pytest.mark.parametrize("model", [narrow, narrow_gradient])
def test_it_starts_where_the_plain_kernel_does_if_most_points_are_not_finite(model):
    kernel = gradmark.accelerate(HMC(model))
    assert kernel.report.accelerated, kernel.report
    ours, theirs = (it.init(KEY, 5) for it in (kernel, HMC(model)))
    assert ours.z["x"] > 1.9
    assert_close(ours, theirs)


def test_a_model_that_cannot_start_raises_as_it_did():
    counts = np.array([1, -1, 1])
    kernel = gradmark.accelerate(HMC(conjugate), Y, counts)
    assert "Cannot find valid initial parameters" in kernel.report.reason
    with pytest.raises(RuntimeError, match="Cannot find valid"), pytest.warns(match="support"):
        kernel.init(KEY, 5, None, (Y, counts))


def walk(y):
    def step(last, seen):
        here = numpyro.sample("place", dist.Normal(last))
        numpyro.sample("y", dist.Normal(here), obs=seen)
        return here, None

    scan(step, numpyro.sample("start", dist.Normal()), y)


def doubling(y):
    x = numpyro.sample("x", dist.LogNormal())
    numpyro.sample(
        "y", dist.Normal(jax.lax.while_loop(lambda it: it < 9, lambda it: 2 * it + 1, x)), obs=y
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [walk, doubling])
def test_a_model_with_a_loop(model):
    plain = HMC(model, **SHORT, forward_mode_differentiation=model is doubling)
    kernel = gradmark.accelerate(plain, Y)
    mcmc = run(kernel, Y)
    assert calls_a_kernel(kernel, mcmc.last_state, Y), kernel.report
    assert_same_runs(mcmc, run(plain, Y))


@pytest.mark.slow
def test_it_works_inside_a_gibbs_sampler():
    def draw_mean(rng_key, gibbs_sites, hmc_sites):
        return {"mean": dist.Normal(7 / 5, 5**-0.5).sample(rng_key)}

    kernels = gradmark.accelerate(HMC(conjugate, **SHORT), Y), HMC(conjugate, **SHORT)
    runs = [MCMC(HMCGibbs(it, draw_mean, ["mean"]), num_warmup=4, num_samples=4) for it in kernels]
    for mcmc in runs:
        mcmc.run(KEY, Y)
    assert_same_runs(*runs)
    assert calls_a_kernel(runs[0].sampler, runs[0].last_state, Y)


def mixture(y):
    means = numpyro.sample("means", dist.Normal().expand([2]))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(means[numpyro.sample("of", dist.Bernoulli(0.5))]), obs=y)


@pytest.mark.slow
def test_a_gibbs_sampler_may_draw_its_discrete_sites():
    kernels = gradmark.accelerate(HMC(mixture, **SHORT), Y), HMC(mixture, **SHORT)
    assert kernels[0].report.accelerated, kernels[0].report
    runs = [MCMC(DiscreteHMCGibbs(it), num_warmup=4, num_samples=4) for it in kernels]
    for mcmc in runs:
        mcmc.run(KEY, Y)
    assert_same_runs(*runs)
    assert calls_a_kernel(runs[0].sampler, runs[0].last_state, Y)


class Counting(HMC):
    starts = 0

    def init(self, *args, **kwargs):
        self.starts += 1
        return super().init(*args, **kwargs)


def test_a_subclass_keeps_its_methods_when_accelerated_twice_and_pickled():
    kernel = gradmark.accelerate(gradmark.accelerate(Counting(grouped), Y), Y)
    kernel = pickle.loads(pickle.dumps(kernel))
    state = kernel.init(KEY, 5, None, (Y,))
    assert isinstance(kernel, Counting) and kernel.starts == 1
    assert calls_a_kernel(kernel, state, Y)


@pytest.mark.parametrize(
    ("own_s", "new_s", "options", "reason"),
    [
        (1e-3, 1e-3, {}, "not 1.1× as fast"),
        (0.4e-6, 0.1e-6, {}, "saves only 300 ns"),
        (1.1e-6, 0.1e-6, {"dense_mass": [("means",)]}, "saves only"),
    ],
)
def test_it_is_left_unless_a_whole_step_gains(race, own_s, new_s, options, reason):
    race.own_s, race.new_s = own_s, new_s
    kernel = gradmark.accelerate(HMC(grouped, **options), Y)
    assert type(kernel) is HMC and not kernel.report.accelerated
    assert reason in kernel.report.reason
    assert not calls_a_kernel(kernel, kernel.init(KEY, 5, None, (Y,)), Y)


def printing(y):
    means = numpyro.sample("means", dist.Normal().expand([len(y)]))
    jax.debug.callback(lambda _: None, means)


class OwnStart(HMC):
    def _init_state(self, *args):
        return super()._init_state(*args)


@pytest.mark.parametrize(
    ("plain", "reason"),
    [
        (HMC(printing), "jax.debug.callback(lambda"),
        (SA(grouped), "SA is neither NUTS nor HMC"),
        (OwnStart(grouped), "a way of its own"),
    ],
)
def test_what_cannot_be_accelerated_comes_back_working(plain, reason):
    kernel = gradmark.accelerate(plain, Y)
    assert type(kernel) is type(plain) and not hasattr(plain, "report")
    assert not kernel.report.accelerated and reason in kernel.report.reason
    assert_close(*(it.init(KEY, 5, None, (Y,), {}).z for it in (kernel, plain)))
