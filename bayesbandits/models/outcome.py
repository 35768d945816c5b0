"""The distribution of the raw outcome, whatever a model does to y before it observes it.

A site observes u = g(y). Probing tells whether g is linear in y or in log y; any other monotone
g is inverted by bisection. The mean response is then E[g⁻¹(u)].
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy import special

from bayesbandits.models.contract import Outline
from bayesbandits.models.tracing import Run, layers

# The outcomes that a model is probed with, in rising order.
PROBES = np.array(
    [
        *(-1e4, -300, -20, -3, -1, -0.4, 0, 0.02, 0.1, 0.3, 0.55, 0.7, 0.9, 1, 1.6, 2),
        *(2.5, 3, 4, 5, 6, 7, 10, 20, 50, 100, 300, 1e3, 3e3, 1e4, 1e5, 1e6),
    ]
)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
MOST_POWER = 100.0  # of e, up to which a log-normal mean is exact
MOST_VALUES = 1024  # of a finite support that is summed over
_CENSORED = dist.LeftCensoredDistribution | dist.RightCensoredDistribution
_WRAPPERS = dist.MaskedDistribution | dist.Independent | dist.ExpandedDistribution | _CENSORED


class Reading(NamedTuple):
    """What the outcome's site makes of one row.

    Attributes:
        value: The observed value g(y).
        is_active: Whether the site is not masked out.
        rest: The log likelihood from the other sites that read y.
    """

    value: Any
    is_active: Any
    rest: Any


class Form(NamedTuple):
    """How the raw outcome follows from the distribution of one site.

    Attributes:
        scale: "linear" or "log" if g(y) = offset + slope · y, or · log y; otherwise "other".
        anchors: Two outcomes, the lower first, at which the site is active and g is monotone.
        kind: "plain", "censored", or "hurdle" if y is 0 unless another site lets it pass.
        problem: Why the raw outcome's distribution is unknown, if it is.
    """

    scale: str = "linear"
    offset: float = 0.0
    slope: float = 1.0
    anchors: tuple[float, float] = (1.0, 2.0)
    kind: str = "plain"
    problem: str | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the site observes y itself, and no other site reads it."""
        return self[:3] == ("linear", 0, 1) and self.kind == "plain" and not self.problem


def outcome_site(run: Run, outline: Outline) -> str | None:
    """The site whose distribution describes y: the only one, beside any of yes or no."""
    rich = [
        name
        for name in outline.observing
        if not isinstance(plain(run.sites[name]["fn"]).support, type(dist.constraints.boolean))
    ]
    chosen = rich or outline.observing
    return chosen[0] if len(chosen) == 1 else None


def plain(distribution: Any) -> Any:
    """A distribution without masks, censoring and changes of shape."""
    return next(layer for layer in layers(distribution) if not isinstance(layer, _WRAPPERS))


def is_active(site: dict[str, Any]) -> Array:
    """Whether no mask hides a site of one row."""
    masks = [d._mask for d in layers(site["fn"]) if isinstance(d, dist.MaskedDistribution)]
    return jnp.all(jnp.array([jnp.all(mask) for mask in masks], dtype=bool))


def read(run: Run, outline: Outline, name: str) -> Reading:
    """The reading of site `name` in a run on one row."""
    site = run.sites[name]
    rest = sum((run.log_prob(n) for n in outline.on_outcome if n != name), jnp.zeros(()))
    return Reading(jnp.asarray(site["value"], float).reshape(()), is_active(site), rest)


def form_of(readings: Reading, name: str, distribution: Any) -> Form:
    """Tell the form from readings (cases, len(PROBES)) of site `name` with this distribution."""
    value, active, rest = readings
    usable = active & np.isfinite(value)
    if is_discrete := distribution.support.is_discrete:
        usable &= PROBES % 1 == 0
    for values, marks in zip(value, usable, strict=True):  # leave out where g is clipped flat
        flat = np.diff(values[marks]) == 0
        marks[marks] = ~(np.append(flat, False) | np.append(False, flat))[: marks.sum()]
    y, u = np.broadcast_to(PROBES, value.shape)[usable], value[usable]
    steps = np.concatenate([np.diff(v[marks]) for v, marks in zip(value, usable, strict=True)])
    if not len(steps) or not (np.all(steps > 0) or np.all(steps < 0)):
        return Form(problem=f"y cannot be told from what site {name!r} observes")
    common = np.lexsort((np.abs(PROBES - 1.01), -usable.sum(axis=0)))[:2]
    form = Form("other", anchors=(PROBES[common.min()], PROBES[common.max()]))
    if np.array_equal(u, y):
        form = form._replace(scale="linear")
    elif len(set(y)) > 3 and (line := _line(y, u)):
        form = form._replace(scale="linear", offset=line[0], slope=line[1])
    elif len(set(y)) > 3 and y.min() > 0 and (line := _line(np.log(y), u)):
        form = form._replace(scale="log", offset=line[0], slope=line[1])
    elif is_discrete:
        return form._replace(problem=f"y cannot be told from what site {name!r} observes")
    is_censored = any(isinstance(layer, _CENSORED) for layer in layers(distribution))
    if active.all() and not rest.any() and not is_censored:
        return form
    if np.any(rest[usable] == 0):
        return form._replace(kind="censored")
    total = (np.exp(rest) + np.exp(rest[:, PROBES == 0]))[usable]
    if not active[:, PROBES == 0].any() and np.allclose(total[~np.isnan(total)], 1):
        return form._replace(kind="hurdle")
    return form._replace(problem=f"other sites than {name!r} reshape the distribution of y")


def _line(t: np.ndarray, u: np.ndarray) -> tuple[float, float] | None:
    """The offset and slope, if u is linear in t."""
    near, far = np.abs(t).argmin(), np.abs(t).argmax()
    slope = (u[far] - u[near]) / (t[far] - t[near])
    offset = u[near] - slope * t[near]
    fits = np.abs(offset + slope * t - u) <= 1e-9 * (np.abs(offset) + np.abs(slope * t) + 1e-9)
    return (float(offset), float(slope)) if fits.all() else None


class Outcome(NamedTuple):
    """The raw outcome of one row, at one value of the latents.

    Attributes:
        distribution: That of u = g(y), without its wrappers.
        chance: That of passing the hurdle; 1 without one.
    """

    form: Form
    distribution: Any
    g: Callable[[Array], Array]
    chance: Any

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean and variance of y, and whether the mean exists. An unknown variance is NaN."""
        mean, variance, exists = (jnp.reshape(part, ()) for part in self._beyond_hurdle())
        if self.form.kind == "hurdle":
            variance = self.chance * (variance + (1 - self.chance) * mean**2)
            mean = self.chance * mean
        return mean.astype(float), variance.astype(float), exists & jnp.isfinite(mean)

    def sample(self, key: Array) -> Array:
        """One draw of y."""
        u = copy.copy(self.distribution)
        if hasattr(u, "total_count"):  # NumPyro's binomial sampler takes no floats
            u.total_count = jnp.asarray(u.total_count).astype(int)
        y = self._inverse(u.sample(key).reshape(()).astype(float))
        if self.form.kind != "hurdle":
            return y
        return y * jax.random.bernoulli(jax.random.fold_in(key, 1), self.chance)

    def _beyond_hurdle(self) -> tuple[Any, Any, Any]:
        form, u = self.form, self.distribution
        if (values := _finite_support(u)) is not None:
            chances = jnp.exp(u.log_prob(values[:, None, None])).ravel()
            return *_weighted(self._inverse(values.astype(float)), chances), True
        if form.scale == "linear" and isinstance(u, dist.LogNormal):
            mean, variance = _lognormal(u.loc, u.scale)
            return self._inverse(mean), variance / form.slope**2, True
        if form.scale == "linear" and (mean := _known(u, "mean")) is not None:
            known = _known(u, "variance")
            variance = jnp.asarray(jnp.nan if known is None else known)
            # Learned degrees of freedom may stray below 1, where the centre stands in.
            center = u.loc if isinstance(u, dist.StudentT) else mean
            return self._inverse(center), variance / form.slope**2, jnp.isfinite(mean)
        if form.scale == "log" and isinstance(u, dist.Normal):
            return *_lognormal((u.loc - form.offset) / form.slope, u.scale / form.slope), True
        if isinstance(u, dist.Normal):
            quantiles = u.loc + u.scale * NODES[:, None, None]
        else:
            quantiles = u.icdf(special.ndtr(NODES)[:, None, None])
        y, weights = self._inverse(quantiles.ravel()), WEIGHTS / WEIGHTS.sum()
        shares = weights * jnp.abs(y)
        has_light_tails = shares[0] + shares[-1] < 1e-3 * shares.sum()
        mean = _known(u, "mean")
        return *_weighted(y, weights), has_light_tails & (mean is None or jnp.isfinite(mean))

    def _inverse(self, u: Any) -> Array:
        if self.form.scale == "other":
            return jnp.vectorize(lambda u: _solve(self.g, u, self.form.anchors))(u)
        t = (u - self.form.offset) / self.form.slope
        return jnp.exp(t) if self.form.scale == "log" else t


def _known(distribution: Any, moment: str) -> Any:
    try:
        return getattr(distribution, moment)
    except NotImplementedError:
        return None


def _lognormal(loc: Array, scale: Array) -> tuple[Array, Array]:
    """The mean and variance. Early draws of the scale would overflow, so a huge mean levels off."""
    power = loc + scale**2 / 2
    mean = jnp.exp(jnp.minimum(power, MOST_POWER) + jnp.log1p(jnp.maximum(power - MOST_POWER, 0)))
    return mean, jnp.expm1(scale**2) * mean**2


def _finite_support(distribution: Any) -> np.ndarray | None:
    """The values of a categorical or ordinal distribution, to which NumPyro gives no mean."""
    support = distribution.support
    if not isinstance(support, dist.constraints.integer_interval):
        return None
    low, high = support.lower_bound, support.upper_bound
    is_fixed = isinstance(low, int) and isinstance(high, int)
    if not is_fixed or hasattr(distribution, "total_count") or high - low >= MOST_VALUES:
        return None
    return np.arange(low, high + 1)


def _weighted(values: Array, weights: Any) -> tuple[Array, Array]:
    mean = weights @ values
    return mean, weights @ (values - mean) ** 2


def _solve(g: Callable[[Array], Array], u: Array, anchors: tuple[float, float]) -> Array:
    """The y at which a monotone g is u, or the nearest edge of its domain; differentiable."""
    low, high = map(jnp.asarray, anchors)
    direction = jnp.sign(g(high) - g(low))

    def halve(i: Array, t: Array) -> Array:
        gap = direction * (u - g(jnp.sinh(t)))
        is_low = jnp.where(jnp.isnan(gap), jnp.sinh(t) < low, gap > 0)
        return t + jnp.where(is_low, 32.0, -32.0) / 2.0**i

    y = jax.lax.stop_gradient(jnp.sinh(jax.lax.fori_loop(0, 48, halve, jnp.zeros(()))))
    is_root = jnp.abs(g(y) - u) < 1e-6 * (1 + jnp.abs(u))
    reached, slope = jax.jvp(g, (jnp.where(is_root, y, low),), (jnp.ones(()),))
    step = (u - reached) / jax.lax.stop_gradient(jnp.where(is_root & (slope != 0), slope, jnp.inf))
    return y + step - jax.lax.stop_gradient(step)
