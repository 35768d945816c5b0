"""The three likelihoods of the built-in models, each with its canonical link."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array


class Family(NamedTuple):
    """How a linear predictor η becomes a distribution of y.

    Attributes:
        distribution: From η and the noise sd, which only the linear family uses.
        inverse_link: The mean μ(η).
        variance: dμ/dη as a function of μ; the variance of y is this times noise².
        accepts: Which finite values y can take.
        intercept_scale: The default prior sd of the intercept, in units of η.
        slope_scale: The default prior sd of η's change over one typical spread of a column.
    """

    distribution: Callable[[Array, Any], dist.Distribution]
    inverse_link: Callable[[Array], Array]
    variance: Callable[[Array], Array]
    accepts: Callable[[Any], Any]
    intercept_scale: float
    slope_scale: float


class _Bernoulli(dist.BernoulliLogits):
    """NumPyro's Bernoulli without log1p, which XLA does not vectorise and so would dominate HMC."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        size = jnp.abs(self.logits)
        return (value - 0.5) * self.logits - size / 2 - jnp.log(1 + jnp.exp(-size))


FAMILIES = {
    "linear": Family(
        lambda eta, noise: dist.Normal(eta, noise, validate_args=False),
        lambda eta: eta,
        jnp.ones_like,
        lambda y: True,
        intercept_scale=2.0,
        slope_scale=1.0,
    ),
    "logistic": Family(
        lambda eta, _: _Bernoulli(eta, validate_args=False),
        jax.nn.sigmoid,
        lambda mean: mean * (1 - mean),
        lambda y: (y == 0) | (y == 1),
        intercept_scale=2.5,
        slope_scale=1.0,
    ),
    "poisson": Family(
        lambda eta, _: dist.Poisson(jnp.exp(eta), validate_args=False),
        lambda eta: jnp.exp(jnp.minimum(eta, 300)),  # finite under a prior that is not yet scaled
        lambda mean: mean,
        lambda y: (y >= 0) & (y % 1 == 0),
        intercept_scale=1.5,
        slope_scale=0.5,
    ),
}
