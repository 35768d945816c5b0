"""The built-in NumPyro models: linear, logistic and Poisson regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from bayesbandits import _checks
from bayesbandits.data.space import Features, Space, as_features
from bayesbandits.models.families import FAMILIES
from bayesbandits.models.scaling import Scaling

PerColumn = float | Sequence[float] | Mapping[str, float] | None

# (sd / noise guess)² ~ InverseGamma(2, 1): its mean is 1, so `prior_scale` is the prior sd.
NOISE_SHAPE, NOISE_RATE = 2.0, 1.0


@dataclass(frozen=True)
class GLM:
    """A generalised linear model, callable as the NumPyro model `model(x, y=None)`.

    Make one with `linear`, `logistic` or `poisson`. Its sites are "weights", "intercept" and,
    where the noise is learned, "noise_variance" and its root "noise".
    """

    family: str
    prior_scale: Any = None
    prior_mean: Any = None
    noise_scale: float | None = None
    intercept: bool = True
    features: Features = None

    def __post_init__(self) -> None:
        _checks.one_of("family", self.family, FAMILIES)
        _checks.one_of("intercept", self.intercept, (True, False))
        checked = {
            "prior_scale": _per_column("prior_scale", self.prior_scale, _checks.positive),
            "prior_mean": _per_column("prior_mean", self.prior_mean, _checks.finite),
            "features": as_features(self.features),
        }
        if self.noise_scale is not None:
            checked["noise_scale"] = _checks.positive("noise_scale", self.noise_scale)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        defaults = vars(GLM(self.family))
        given = (f"{name}={v!r}" for name, v in vars(self).items() if v != defaults[name])
        return f"{self.family}({', '.join(given)})"

    @property
    def learns_noise(self) -> bool:
        """Whether the noise sd is a latent site."""
        return self.family == "linear" and self.noise_scale is None

    def __call__(self, x: Any, y: Any = None, *, scaling: Scaling | None = None) -> None:
        """The NumPyro model for x (n, d). Without `scaling`, unset priors take unit scales."""
        space = Space.numbered(x.shape[1])
        view = space.view(self.features, codes=False)
        x = view(jnp.asarray(x))
        center, mean, scale, noise = scaling or self.unit_scaling(self.given(space, view.names))
        if self.learns_noise:
            prior = dist.InverseGamma(NOISE_SHAPE, NOISE_RATE * noise**2)
            sd = numpyro.deterministic("noise", jnp.sqrt(numpyro.sample("noise_variance", prior)))
            scale, noise = scale * sd / noise, sd
        first = int(self.intercept)
        weights = numpyro.sample("weights", dist.Normal(mean[first:], scale[first:]).to_event(1))
        eta: Array = x @ weights
        if self.intercept:
            eta += numpyro.sample("intercept", dist.Normal(mean[0] - center @ weights, scale[0]))
        with numpyro.plate("row", x.shape[0]):
            numpyro.sample("y", FAMILIES[self.family].distribution(eta, noise), obs=y)

    def given(self, space: Space, names: tuple[str, ...]) -> tuple[tuple[float | None, ...], ...]:
        """The user's prior mean and scale of each coefficient, None where there is none."""
        return tuple(self._resolve(field, space, names) for field in ("prior_mean", "prior_scale"))

    def unit_scaling(self, given: tuple[tuple[float | None, ...], ...]) -> Scaling:
        """The prior before any data: what the user gave, and the family's scales for the rest."""
        family, first = FAMILIES[self.family], int(self.intercept)
        mean, scale = np.array(given, dtype=float)
        default = np.full(scale.size, family.slope_scale)
        default[:first] = family.intercept_scale
        return Scaling(
            np.zeros(scale.size - first),
            np.nan_to_num(mean),
            np.where(np.isnan(scale), default, scale),
            np.float64(self.noise_scale or 1.0),
        )

    def _resolve(self, field: str, space: Space, names: tuple[str, ...]) -> tuple[Any, ...]:
        value, first = getattr(self, field), int(self.intercept)
        if not isinstance(value, tuple):
            return (value,) * (first + len(names))
        if value and not isinstance(value[0], tuple):
            if len(value) != len(names):
                raise ValueError(
                    f"{field} has {len(value)} values for {len(names)} columns. Give one number, "
                    "one for each column, or a dict by column name."
                )
            return (None,) * first + value
        named = dict(value)
        level = (named.pop("intercept", None),) if self.intercept else ()
        by_column = {space.columns[j]: v for k, v in named.items() for j in space.locate(k, field)}
        return level + tuple(by_column.get(name) for name in names)


def _per_column(name: str, value: Any, check: Any) -> Any:
    """Check a number, a sequence or a mapping by column name, and make it hashable."""
    if value is None:
        return None
    if hasattr(value, "items"):
        value = list(value.items())
    if not isinstance(value, list | tuple) and np.ndim(value) == 0:
        return check(name, value)
    return tuple(
        (item[0], check(f"{name}[{item[0]!r}]", item[1]))
        if isinstance(item, tuple | list)
        else check(name, item)
        for item in value
    )


def linear(
    prior_scale: PerColumn = None,
    noise_scale: float | None = None,
    intercept: bool = True,
    *,
    prior_mean: PerColumn = None,
    features: Sequence[str | int] | None = None,
) -> GLM:
    """Linear regression: y ~ Normal(intercept + x·weights, noise).

    Args:
        prior_scale: The prior sd of the coefficients, in the user's units: one number for all,
            intercept included; one for each column; or a dict by column name, which may name
            "intercept". What is not given is scaled from the data.
        noise_scale: The noise sd. None learns it, under a normal-inverse-gamma prior.
        intercept: Whether there is an intercept.
        prior_mean: The prior mean of the coefficients, in the forms of `prior_scale`.
        features: The columns that this model sees, by name or position. None: all.

    Examples:
        >>> model = bb.models.linear(prior_scale={"age": 0.1}, noise_scale=4.0)
    """
    return GLM("linear", prior_scale, prior_mean, noise_scale, intercept, as_features(features))


def logistic(
    prior_scale: PerColumn = None,
    intercept: bool = True,
    *,
    prior_mean: PerColumn = None,
    features: Sequence[str | int] | None = None,
) -> GLM:
    """Logistic regression: y ~ Bernoulli(sigmoid(intercept + x·weights)). See `linear`.

    Examples:
        >>> policy = bb.CompTS(compliance=bb.models.logistic(features=["age"]))
    """
    return GLM("logistic", prior_scale, prior_mean, None, intercept, as_features(features))


def poisson(
    prior_scale: PerColumn = None,
    intercept: bool = True,
    *,
    prior_mean: PerColumn = None,
    features: Sequence[str | int] | None = None,
) -> GLM:
    """Poisson regression: y ~ Poisson(exp(intercept + x·weights)). See `linear`.

    Examples:
        >>> policy = bb.CompTS(reward=bb.models.poisson())
    """
    return GLM("poisson", prior_scale, prior_mean, None, intercept, as_features(features))
