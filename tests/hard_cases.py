"""Small posteriors with known answers, on which Laplace fails."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special

import bayesbandits as bb

SLOPE_ONLY = bb.models.logistic(prior_scale=10.0, intercept=False)
SEPARATED = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0.0, 0.0, 1.0, 1.0])
# Rubin (1981). The columns are the school and its known standard error.
SCHOOLS = (
    np.column_stack([np.arange(8), [15, 10, 16, 11, 9, 11, 10, 18]]),
    np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
)


def overlapping():
    """32 rows for SLOPE_ONLY whose posterior is nearly Gaussian."""
    return np.tile([[-1.0], [1.0]], (16, 1)), np.tile([0.0, 0, 1, 1], 8)


def slope_by_quadrature(X, y):
    """The mean and sd of SLOPE_ONLY's slope, and its chance of being negative."""
    grid = np.linspace(-60, 60, 24_001)
    log_p = special.log_expit(grid[:, None] * X[:, 0] * (2 * y - 1)).sum(1) - grid**2 / 200
    p = special.softmax(log_p)
    return p @ grid, np.sqrt(p @ (grid - p @ grid) ** 2), p[grid < 0].sum()


def _schools(effects):
    def model(x, y=None):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        theta = effects(mu, numpyro.sample("tau", dist.HalfCauchy(5)))
        numpyro.sample("y", dist.Normal(theta[x[:, 0].astype(int)], x[:, 1]), obs=y)

    return model


@_schools
def centred_schools(mu, tau):
    return numpyro.sample("theta", dist.Normal(mu, tau).expand([8]).to_event(1))


@_schools
def non_centred_schools(mu, tau):
    z = numpyro.sample("z", dist.Normal(0, 1).expand([8]).to_event(1))
    return numpyro.deterministic("theta", mu + tau * z)


def bump(x, y=None):
    """A peak somewhere from 0 to 10. A climb from the middle often ends on a ripple of noise."""
    centre = numpyro.sample("centre", dist.Uniform(0, 10))
    height = numpyro.sample("height", dist.Normal(0, 2))
    level = numpyro.sample("level", dist.Normal(0, 2))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    mean = level + height * jnp.exp(-((x[:, 0] - centre) ** 2) / 2)
    numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def bump_rows(seed):
    """300 rows that peak at 8.5."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 300)
    return x[:, None], 1.5 * np.exp(-((x - 8.5) ** 2) / 2) + rng.normal(0, 0.7, 300)


def two_roots(x, y=None):
    """Rows at x = 0 leave a low, wide mode at −1.5 and a tall, narrow one at 0.5."""
    root = numpyro.sample("root", dist.Normal(0, 1.2))
    mean = jnp.where(root < 0, -root / 1.5, root**3 * 8) + x[:, 0] * root
    numpyro.sample("y", dist.Normal(mean, 0.5), obs=y)


TWO_ROOTS = np.zeros((25, 1)), np.ones(25)


def root_by_quadrature():
    """The chance that the root is negative."""
    grid = np.linspace(-6, 6, 24_001)
    mean = np.where(grid < 0, -grid / 1.5, grid**3 * 8)
    return special.softmax(-50 * (mean - 1) ** 2 - grid**2 / 2.88)[grid < 0].sum()
