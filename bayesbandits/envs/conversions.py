"""Named actions that convert now and then, as offers in a shop do."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesbandits import _checks
from bayesbandits.envs.base import Feedback, Round


@dataclass(frozen=True)
class Conversions:
    """Make one with `conversions`. Its world is the weights (K, d) on the context."""

    rates: tuple[float, ...]
    features: int
    effect: float
    basket_sd: float | None
    takes_any_key = True

    def reset(self, key: Array) -> Array:
        """Draw a run's weights: as much is common to all actions as is each one's own."""
        weights = jax.random.normal(key, (len(self.rates) + 1, self.features))
        return (weights[0] + weights[1:]) * self.effect / np.sqrt(2 * max(self.features, 1))

    def offer(self, world: Array, t: Array, key: Array) -> Round:
        """Draw a context, and the luck and the basket that every action would meet."""
        noise = jax.random.normal(key, (self.features + 2,))
        x, sd = noise[2:], self.basket_sd or 0.0
        chances = jax.nn.sigmoid(jax.scipy.special.logit(np.array(self.rates)) + world @ x)
        luck, basket = jax.scipy.special.ndtr(noise[0]), jnp.exp(sd * noise[1] - sd**2 / 2)
        return Round(x, chances, (luck < chances) * basket)

    def respond(self, world: Array, drawn: Round, action: Array) -> Feedback:
        """Every proposal is taken."""
        return Feedback(action, drawn.hidden[action])


def conversions(
    rates: Sequence[float], features: int = 0, effect: float = 0.5, basket_sd: float | None = None
) -> Conversions:
    """Named actions that pay 1 with a small chance, and otherwise 0.

    Args:
        rates: Each action's chance of converting, in the average context.
        features: The number of standard normal context columns.
        effect: The sd of what the context adds to an action's log odds.
        basket_sd: If given, a conversion pays a lognormal amount of mean 1 whose log has this sd.

    Examples:
        >>> result = bb.simulate(bb.envs.conversions([0.02, 0.04]), bb.Uniform(), 1000, runs=2)
        >>> round(float(result.summary()["regret"].iloc[0]))
        10
    """
    chances = _checks.numbers_array("rates", rates, 1).tolist()
    if len(chances) < 2:
        raise ValueError(f"rates needs a chance for each of two or more actions, got {rates!r}.")
    return Conversions(
        tuple(_checks.fraction("A rate", rate) for rate in chances),
        _checks.count("features", features, least=0),
        _checks.finite("effect", effect),
        None if basket_sd is None else _checks.positive("basket_sd", basket_sd),
    )
