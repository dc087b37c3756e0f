"""`python examples/accelerate_numpyro.py`: NUTS on a model of volatility, with one more line."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import gradmark


def model(returns):
    """GARCH(1, 1): each day's variance follows from the last day's, and from its return."""
    floor = numpyro.sample("floor", dist.HalfNormal(1.0))
    shock, memory, _ = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))

    def day(variance, last):
        return floor + shock * last**2 + memory * variance, variance

    _, variances = jax.lax.scan(day, 1.0, returns)
    numpyro.sample("returns", dist.Normal(0, jnp.sqrt(variances)), obs=returns)


def simulated(days, floor=0.2, shock=0.3, memory=0.5):
    variance, returns = 1.0, []
    for noise in np.random.default_rng(0).normal(size=days):
        returns.append(np.sqrt(variance) * noise)
        variance = floor + shock * returns[-1] ** 2 + memory * variance
    return np.array(returns)


returns = simulated(2000)
kernel = gradmark.accelerate(NUTS(model), returns)
print(kernel.report)

mcmc = MCMC(kernel, num_warmup=500, num_samples=500, progress_bar=False)
mcmc.run(jax.random.key(0), returns)
mcmc.print_summary()
