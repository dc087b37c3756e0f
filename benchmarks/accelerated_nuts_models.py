"""Six posteriors of posteriordb, and a logistic regression, as a NumPyro user would write them.

Each takes a dict with the fields of its data set.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.distributions import constraints


def flat(name, support, shape=()):
    return numpyro.sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(d):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", d["J"]):
        raw = numpyro.sample("raw", dist.Normal())
        theta = numpyro.deterministic("theta", mu + tau * raw)
        numpyro.sample("y", dist.Normal(theta, d["sigma"]), obs=d["y"])


def radon(d):
    mu = numpyro.sample("mu_alpha", dist.Normal(0, 10))
    spread = numpyro.sample("sigma_alpha", dist.HalfNormal())
    noise = numpyro.sample("sigma_y", dist.HalfNormal())
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([2]))
    alpha = mu + spread * numpyro.sample("alpha_raw", dist.Normal().expand([d["J"]]))
    mean = alpha[d["county_idx"] - 1] + beta[0] * d["log_uppm"] + beta[1] * d["floor_measure"]
    numpyro.sample("y", dist.Normal(mean, noise), obs=d["log_radon"])


def gauss_mix(d):
    mu = flat("mu", constraints.ordered_vector, (2,))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = numpyro.sample("theta", dist.Beta(5, 5))
    which = dist.Categorical(jnp.stack([theta, 1 - theta]))
    numpyro.sample("y", dist.MixtureSameFamily(which, dist.Normal(mu, sigma)), obs=d["y"])


def garch(d):
    mu, alpha0 = flat("mu", constraints.real), flat("alpha0", constraints.positive)
    alpha1 = flat("alpha1", constraints.unit_interval)
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * flat("share", constraints.unit_interval))
    numpyro.factor("flat_in_beta1", jnp.log1p(-alpha1))

    def step(sigma, previous):
        sigma = jnp.sqrt(alpha0 + alpha1 * (previous - mu) ** 2 + beta1 * sigma**2)
        return sigma, sigma

    first = jnp.asarray(d["sigma1"])
    _, later = jax.lax.scan(step, first, d["y"][:-1])
    numpyro.sample("y", dist.Normal(mu, jnp.append(first, later)), obs=d["y"])


def hmm(d):
    rows = [numpyro.sample(name, dist.Dirichlet(jnp.ones(2))) for name in ("theta1", "theta2")]
    mu = flat("mu", constraints.positive_ordered_vector, (2,))
    numpyro.factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0])).log_prob(mu).sum())
    moves, seen = jnp.log(jnp.stack(rows)), dist.Normal(mu).log_prob(d["y"][:, None])
    last, _ = jax.lax.scan(
        lambda a, e: (logsumexp(a[:, None] + moves, axis=0) + e, None), seen[0], seen[1:]
    )
    numpyro.factor("y", logsumexp(last))


def lynx_hare(d):
    theta = numpyro.sample(
        "theta",
        dist.TruncatedNormal(
            jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05]), low=0
        ),
    )
    start = numpyro.sample("z_init", dist.LogNormal(jnp.log(10), 1).expand([2]))
    sigma = numpyro.sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def rates(z):
        return z * jnp.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])

    def runge_kutta(_, z, h=0.1):
        a = rates(z)
        b = rates(z + h / 2 * a)
        c = rates(z + h / 2 * b)
        return z + h / 6 * (a + 2 * b + 2 * c + rates(z + h * c))

    def year(z, _):
        z = jax.lax.fori_loop(0, 10, runge_kutta, z)
        return z, z

    _, path = jax.lax.scan(year, start, length=d["N"])
    numpyro.sample(
        "y",
        dist.LogNormal(jnp.log(jnp.vstack([start, path])), sigma),
        obs=np.vstack([d["y_init"], d["y"]]),
    )


def logistic(d):
    """With two crossed groupings, both non-centred."""
    beta = numpyro.sample("beta", dist.Normal(0, 2).expand([5]).to_event(1))
    sa = numpyro.sample("sa", dist.HalfNormal(1.0))
    sb = numpyro.sample("sb", dist.HalfCauchy(1.0))
    with numpyro.plate("J", 100):
        a = numpyro.sample("a", dist.Normal(0, 1))
    with numpyro.plate("K", 20):
        b = numpyro.sample("b", dist.Normal(0, 1))
    logits = d["X"] @ beta + sa * a[d["g"]] + sb * b[d["h"]]
    with numpyro.plate("N", len(logits)):
        numpyro.sample("y", dist.Bernoulli(logits=logits), obs=d["y"])


def logistic_data(rows):
    rng = np.random.default_rng(0)
    x, g, h = rng.normal(size=(rows, 5)), rng.integers(100, size=rows), rng.integers(20, size=rows)
    logits = x @ rng.normal(size=5) + 0.7 * rng.normal(size=100)[g] + 0.4 * rng.normal(size=20)[h]
    y = (rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(int)
    return jax.tree.map(jnp.asarray, {"X": x, "g": g, "h": h, "y": y})


POSTERIORS = {  # by the name of the data set
    "eight_schools": eight_schools,
    "radon_all": radon,
    "low_dim_gauss_mix": gauss_mix,
    "garch": garch,
    "hmm_example": hmm,
    "hudson_lynx_hare": lynx_hare,
}
