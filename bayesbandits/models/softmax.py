"""A joint model of 0/1 rewards for problems in which exactly one action is right."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesbandits import _checks
from bayesbandits.models.binding import ModelError


@dataclass(frozen=True)
class Softmax:
    """The NumPyro model that `softmax` describes, with sites "weights" and "intercept"."""

    prior_scale: float
    intercept_scale: float

    def __call__(self, x: Any, y: Any = None, *, action: Any, n_actions: int) -> None:
        """The model for contexts x (n, d) and the actions (n,) that earned y."""
        if n_actions < 2:
            raise ModelError(
                f"softmax() needs at least 2 actions, got {n_actions}. Use logistic()."
            )
        slopes = dist.Normal(0, self.prior_scale).expand((n_actions, x.shape[1]))
        levels = dist.Normal(0, self.intercept_scale).expand((n_actions,))
        logits = x @ numpyro.sample("weights", slopes.to_event(2)).T
        logits += numpyro.sample("intercept", levels.to_event(1))
        chosen = jnp.arange(n_actions) == action[:, None]
        log_odds = jnp.sum(logits, -1, where=chosen) - jax.nn.logsumexp(logits, -1, where=~chosen)
        with numpyro.plate("row", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=log_odds), obs=y)


def softmax(prior_scale: float = 3.0, intercept_scale: float = 0.5) -> Softmax:
    """Action a pays 1 with probability softmax(intercept + weights·x)[a], and otherwise 0.

    The chances sum to 1 over the named actions, so one action's success is evidence against the
    others, and its failure is evidence for them. That suits dosing, routing and diagnosis, and is
    wrong wherever several actions, or none, may succeed.

    All K × (d + 1) coefficients are fitted together, and their prior is not scaled from the data.
    The defaults are for contexts of total variance 1, which is what `bb.Projected` supplies.

    Args:
        prior_scale: The prior sd of each weight.
        intercept_scale: The prior sd of each action's intercept.
    """
    return Softmax(
        _checks.positive("prior_scale", prior_scale),
        _checks.positive("intercept_scale", intercept_scale),
    )
